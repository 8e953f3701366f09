/* One matrix product: oneDNN's own where it has one, else 16-bit operands through FP32 tiles. */
#pragma once

#include "kernels/cpu/backend.h"

typedef struct {
    const dp_cpu_isa *isa;
    dp_onednn *onednn;
    float *tiles; /* Three of edge * (edge + 16) floats, and a row for the bias. */
    int64_t edge;
} dp_multiplier;

dp_status dp_multiply(const dp_multiplier *by, const dp_matmul_args *args, dp_error *err);
