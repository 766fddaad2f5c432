"""Fuses chains of eager operators into Triton kernels."""
