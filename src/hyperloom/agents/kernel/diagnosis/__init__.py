"""Where one kernel's time goes: roofline, compiler resources, and cycles per region."""

from hyperloom.agents.kernel.diagnosis.description import describe
from hyperloom.agents.kernel.diagnosis.diagnoser import diagnose

__all__ = ["describe", "diagnose"]
