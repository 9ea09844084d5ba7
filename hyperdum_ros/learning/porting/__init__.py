"""`hyperdum export` for a model that was built elsewhere."""
