"""The built-in agent: a model plans and edits, and the judge answers."""

from hyperloom.agents.kernel.backends.agent.loop import prepare

__all__ = ["prepare"]
