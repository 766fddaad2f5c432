"""The `tune` backend: searches a launch's tile sizes and options. It needs no model."""

from hyperloom.agents.kernel.backends.tune.tuner import tune

__all__ = ["tune"]
