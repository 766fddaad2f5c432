"""Generators of variants."""

from hyperloom.agents.kernel.backends.backend import Backend
from hyperloom.agents.kernel.backends.tune import tune

BACKENDS: dict[str, Backend] = {"tune": tune}
