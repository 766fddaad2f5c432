"""The text of a tuning patch."""
