"""Tuning of HIP and CUDA C++."""
