#include "factor.h"

constexpr int kTile = 4;

__global__ void scale_kernel(float* out, const float* x, long start, long size) {
  for (long at = start; at < start + kTile && at < size - 1; ++at) out[at] = scaled(x[at]);
}

__global__ void clear_kernel(float* out) { *out = 0; }

// The loader would share this static between two builds, and the second would run the first's kernel.
template <typename T>
struct Launcher {
  static inline auto kernel = scale_kernel;
};

void scale(float* out, const float* x, long size) {
  for (long start = 0; start < size; start += kTile) Launcher<float>::kernel(out, x, start, size);
  out[size - 1] = last(x, size);
}
