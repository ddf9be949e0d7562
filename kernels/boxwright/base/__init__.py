"""What every other part stands on: checked fields, arrays in their several kinds, budgets and caches."""
