"""Reads source text, and decides nothing."""
