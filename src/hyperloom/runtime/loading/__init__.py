"""Runs patched code without writing it to the user's tree."""
