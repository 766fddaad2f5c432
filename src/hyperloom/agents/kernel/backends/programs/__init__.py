"""Backends that are other programs. Their patches are taken, and their numbers never."""
