"""Writes the guard of a patch, so that any call outside its domain runs the shipped code."""
