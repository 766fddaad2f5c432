"""Generators of variants."""
