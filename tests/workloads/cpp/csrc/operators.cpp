#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_like.h>
#include <torch/library.h>

void scale(float* out, const float* x, long size);

at::Tensor scale_tensor(const at::Tensor& x) {
  at::Tensor out = at::empty_like(x);
  scale(out.data_ptr<float>(), x.data_ptr<float>(), x.numel());
  return out;
}

TORCH_LIBRARY(scaling, library) { library.def("scale(Tensor x) -> Tensor", &scale_tensor); }
