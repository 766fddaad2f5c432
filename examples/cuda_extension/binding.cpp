#include <ATen/ops/empty_like.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/csrc/utils/pybind.h>

void launch_add_rms_norm(float* out, float* residual, const float* x, const float* weight, int rows, int width,
                         cudaStream_t stream);

// Adds x to the residual in place, and returns the sum, normalised.
at::Tensor add_rms_norm(const at::Tensor& x, at::Tensor residual, const at::Tensor& weight) {
  TORCH_CHECK(x.dim() == 2 && x.is_contiguous() && residual.is_contiguous() && weight.is_contiguous());
  TORCH_CHECK(residual.sizes() == x.sizes() && weight.numel() == x.size(1));
  at::Tensor out = at::empty_like(x);
  launch_add_rms_norm(out.data_ptr<float>(), residual.data_ptr<float>(), x.data_ptr<float>(),
                      weight.data_ptr<float>(), x.size(0), x.size(1), c10::cuda::getCurrentCUDAStream());
  return out;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("add_rms_norm", &add_rms_norm); }
