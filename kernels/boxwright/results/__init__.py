"""What a call returns, and all that concerns only the rows that were kept."""
