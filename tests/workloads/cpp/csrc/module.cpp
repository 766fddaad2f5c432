#include "binding.h"

void scale(float* out, const float* x, long size);

void scale_into(const at::Tensor& out, const at::Tensor& x) {
  scale(out.data_ptr<float>(), x.data_ptr<float>(), x.numel());
}

PYBIND11_MODULE(scaling, module) { module.def("scale_into", &scale_into); }
