#include "factor.h"

float last(const float* x, long size) { return scaled(x[size - 1]); }
