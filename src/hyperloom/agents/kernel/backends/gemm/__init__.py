"""The `gemm` backend: other ways to run ATen's matrix products, with no model."""
