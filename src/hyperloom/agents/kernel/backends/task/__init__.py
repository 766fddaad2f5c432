"""One kernel's task, the same for every backend that writes code."""
