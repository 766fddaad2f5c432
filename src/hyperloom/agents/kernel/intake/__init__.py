"""Reports and traces to kernels."""
