"""The worker processes and their GPUs, on this machine or on Ray."""
