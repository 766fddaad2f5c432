"""What runs inside the workload's Python. Imports only the standard library, torch, numpy and Triton."""

from hyperloom.runtime.loading.loader import load

__all__ = ["load"]
