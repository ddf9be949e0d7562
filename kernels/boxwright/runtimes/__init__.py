"""What runs a model file. Each runtime is imported only when it is first used."""
