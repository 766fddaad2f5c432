"""Finds the calls that a patch may serve, by trying them."""
