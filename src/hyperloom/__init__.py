"""Hyperloom's interface is its command line and its JSON. The Python modules are internal."""
