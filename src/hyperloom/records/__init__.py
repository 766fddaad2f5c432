"""Frozen records that pass between stages."""
