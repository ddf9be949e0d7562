from boxwright_cli.main import main

main()
