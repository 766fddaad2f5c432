"""The graph that takes a run from its input to its report."""
