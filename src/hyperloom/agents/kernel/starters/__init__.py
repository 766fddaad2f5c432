"""Workload scripts for kernels that only a report or a trace names."""
