"""Runs GPU code where there is no GPU."""
