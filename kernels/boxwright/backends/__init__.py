"""The three back ends, and the choice among them. Each runs a plan and returns the rows that it keeps."""
