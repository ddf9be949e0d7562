"""Guess the spec of heads that have none, and advise on heads that do not fit theirs."""
