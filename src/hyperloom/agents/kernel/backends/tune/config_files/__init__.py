"""Delivers a tuning as the JSON file from which the launcher takes its configs."""
