"""Kernels to their sources, or to the reason why they have none."""

from hyperloom.agents.kernel.sources.verdicts import triage

__all__ = ["triage"]
