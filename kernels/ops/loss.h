/* The losses, and the sum of a micro-batch's losses. */
#pragma once

#include <math.h>

#include "kernels/hardware/target.h"
#include "kernels/ops/cost.h"
#include "kernels/ops/dropout.h"

/* losses[r] = -log softmax(logits[r])[targets[r]], or 0 for a target below 0. With `batch`, the
 * logits are replaced by the gradient of the losses' sum times its `loss_weight` and the scale. */
typedef struct {
    dp_dtype dtype;
    int64_t rows, classes;
    void *logits;
    int64_t stride;         /* A multiple of 8. The padding is not used, and its gradient is 0. */
    const int32_t *targets; /* Any alignment. */
    const dp_batch_header *batch;
    const float *loss_scale;
    float *losses; /* Any alignment. */
} dp_cross_entropy_args;

static inline dp_cost dp_cost_of_cross_entropy(const dp_cross_entropy_args *a) {
    return dp_streaming_cost(a->rows, a->stride, (a->batch ? 2 : 1) * dp_dtype_size(a->dtype));
}

enum { DP_FEWEST_LOGIT_ROWS = 128 };

/* How many rows of logits the head holds at once where memory allows: a multiple of the fewest.
 * Each chunk rereads the head's weights and its FP32 gradient, so chunks must not be small. */
static inline int64_t dp_logit_rows(const dp_target *target, int64_t row_bytes) {
    if (target->kind == DP_DEVICE_CUDA)
        return 16384;
    return dp_max(64 * DP_MIB / row_bytes / DP_FEWEST_LOGIT_ROWS, 1) * DP_FEWEST_LOGIT_ROWS;
}

/* The loss of a network with few outputs, and a metric that is reported beside it. With `classes`,
 * they are the cross-entropy against targets that are smoothed as in PyTorch, and 1 if the first of
 * the highest scores is the right one. Otherwise they are the mean squared error against `values`,
 * and the same with each error multiplied by its unit. */
typedef struct {
    dp_dtype dtype;
    int64_t rows, width;
    const void *scores;
    const int32_t *classes;
    const float *values, *units;
    float smoothing;
    float *losses, *metrics; /* Any alignment. */
    void *d_scores;          /* Optional. It is weighted as the logits' gradient is. */
    const dp_batch_header *batch;
    const float *loss_scale;
} dp_row_loss_args;

static inline dp_cost dp_cost_of_row_loss(const dp_row_loss_args *a) {
    return dp_streaming_cost(a->rows, a->width,
                             (a->d_scores ? 2 : 1) * dp_dtype_size(a->dtype) +
                                 (a->classes ? 0 : DP_FLOAT_BYTES));
}

/* *total += the sum of values */
typedef struct {
    int64_t count;
    const float *values;
    double *total;
    /* Rounds the sum to a multiple of 2^-20 first. Doubles add those exactly, up to 2^33, so the
     * order of later additions no longer matters. */
    bool on_grid;
} dp_sum_args;

static inline dp_cost dp_cost_of_sum(const dp_sum_args *a) {
    return dp_streaming_cost(a->count, 0, DP_FLOAT_BYTES);
}

/* What the sum kernel adds to its total. */
DP_INLINE double dp_sum_term(double sum, bool on_grid) {
    const double steps = 1 << 20;
    return on_grid ? rint(sum * steps) / steps : sum;
}
