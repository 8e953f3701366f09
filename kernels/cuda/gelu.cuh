#pragma once

#include "kernels/cuda/launch.cuh"
#include "kernels/gelu.h"

static __device__ inline float gelu_gate(float x) {
    return 1.0F / (1.0F + expf(-x * (DP_GELU_A + DP_GELU_B * x * x)));
}

static __device__ inline float gelu_slope(float x) {
    float gate = gelu_gate(x);
    return DP_GELU_SLOPE(x, gate);
}
