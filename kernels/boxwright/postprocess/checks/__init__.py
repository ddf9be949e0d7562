"""Checks on the values in heads, which warn of a doubtful spec and refuse a wrong one."""
