"""The judge's own processes: they compile, check and time."""
