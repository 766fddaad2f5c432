"""Reports and traces to kernels."""

from hyperloom.agents.kernel.intake.inputs import read_inputs, read_profile

__all__ = ["read_inputs", "read_profile"]
