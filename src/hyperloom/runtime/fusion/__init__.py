"""Chains of eager operators: which may be fused, and their graphs."""
