#pragma once

#include "kernels/cuda/numbers.cuh"
#include "kernels/ops/elementwise.h"

static __device__ inline float gelu_gate(float x) {
    const float linear = -DP_GELU_A * LOG2_E, cubic = -DP_GELU_B * LOG2_E;
    return dp_reciprocal(1.0F + dp_exp2(x * (linear + cubic * x * x)));
}

static __device__ inline float gelu_slope(float x) {
    float gate = gelu_gate(x);
    return DP_GELU_SLOPE(x, gate);
}
