// RMSNorm with a residual, as one first writes it: a block for each row.
#include <cuda_runtime.h>

constexpr int kBlockThreads = 1024;

__global__ void add_rms_norm_kernel(float* out, float* residual, const float* x, const float* weight, int width) {
  __shared__ float partial[kBlockThreads];
  const long row = static_cast<long>(blockIdx.x) * width;
  float sum = 0;
  for (int column = threadIdx.x; column < width; column += kBlockThreads) {
    const float value = x[row + column] + residual[row + column];
    residual[row + column] = value;
    sum += value * value;
  }
  partial[threadIdx.x] = sum;
  __syncthreads();
  for (int half = kBlockThreads / 2; half > 0; half /= 2) {
    if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
    __syncthreads();
  }
  const float scale = rsqrtf(partial[0] / width + 1e-6f);
  for (int column = threadIdx.x; column < width; column += kBlockThreads) {
    out[row + column] = residual[row + column] * scale * weight[column];
  }
}

void launch_add_rms_norm(float* out, float* residual, const float* x, const float* weight, int rows, int width,
                         cudaStream_t stream) {
  add_rms_norm_kernel<<<rows, kBlockThreads, 0, stream>>>(out, residual, x, weight, width);
}
