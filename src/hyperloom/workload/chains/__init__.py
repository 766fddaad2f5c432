"""Finds the statements whose small torch operators one kernel could replace."""
