"""Run the command as `python -m boxwright_cli`."""

from boxwright_cli.main import main

main()
