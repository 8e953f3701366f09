#pragma once

#include "kernels/ops/cost.h"
#include "kernels/ops/dropout.h"
#include "kernels/ops/typed.h"

typedef enum {
    DP_NONLINEARITY_NONE,
    DP_NONLINEARITY_RELU,
    DP_NONLINEARITY_GELU,
    DP_NONLINEARITY_TANH,
    DP_NONLINEARITY_SILU
} dp_nonlinearity;

/* out = dropout(nonlinearity(in)) + addend. With `at` it is the backward pass instead:
 * out = dropout(in x nonlinearity'(at)) + addend. The addend is optional; it, or `in`, may be
 * `out`. */
typedef struct {
    int64_t samples, length, width;
    dp_nonlinearity nonlinearity;
    dp_dropout dropout;
    dp_typed in, out, addend, at;
} dp_pointwise_args;

static inline dp_cost dp_cost_of_pointwise(const dp_pointwise_args *a) {
    const dp_typed tensors[] = {a->in, a->out, a->addend, a->at};
    int64_t bytes = 0;
    for (int i = 0; i < DP_COUNT(tensors); i++)
        bytes += tensors[i].data ? dp_dtype_size(tensors[i].dtype) : 0;
    return dp_streaming_cost(a->samples * a->length, a->width, bytes);
}
