"""torch.profiler and rocprofv3 traces."""
