"""Launchers that take their configs from JSON files, in the manner of vLLM, SGLang and AITER."""
