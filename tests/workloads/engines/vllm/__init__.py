from types import SimpleNamespace as SamplingParams

from .entrypoints.llm import LLM

__all__ = ["LLM", "SamplingParams"]
