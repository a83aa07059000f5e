"""Reading and writing: photos, tables, checkpoints, runs and the cache."""
