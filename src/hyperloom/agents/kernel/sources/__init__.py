"""Kernels to their sources, or to the reason why they have none."""
