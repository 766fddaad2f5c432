"""The kernel agent: from a profile to variants of the hot kernels."""
