"""The NumPy back end. Its functions take checked calls, and run with floating-point warnings off."""
