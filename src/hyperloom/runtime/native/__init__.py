"""HIP and CUDA C++: the libraries that a workload loads, and private builds of them."""
