#pragma once
// These kernels run on the CPU, so that a machine without a GPU can build and check them.
#define __global__

static inline float scaled(float x) { return x * 2; }

void scale(float* out, const float* x, long size);
float last(const float* x, long size);
