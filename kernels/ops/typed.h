/* How kernels are given tensors. */
#pragma once

#include "common/dtype.h"

/* A tensor with a type of its own. A DP_U8 tensor can only be read, and its bytes count in
 * 255ths. */
typedef struct {
    void *data;
    dp_dtype dtype;
} dp_typed;

/* A parameter's gradient, which its first writer in a step overwrites and later ones add to. */
typedef struct {
    float *data;
    bool accumulate;
} dp_gradient;

/* Flat parameter buffers are whole blocks of this many elements, and no block holds two tensors. */
enum { DP_PARAM_BLOCK = 64 };
