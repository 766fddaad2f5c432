"""Imported, and never called with the Triton backends."""

from absent import stand_in

stand_in(__name__, ["sampling"])
