/* The table of kernels that each back end fills, and what each one computes.
 *
 * A call only enqueues on the compute stream. Pointers are device memory, 16-byte aligned unless
 * said otherwise; matrices are row-major, and have fewer than 2^31 rows. `void *` tensors have the
 * call's `dtype`, and all arithmetic is FP32 whatever that is. Results repeat bit for bit: nothing
 * adds with atomics. Workspace sizes are in kernels/ops/workspace.h. */
#pragma once

#include "common/dtype.h"
#include "kernels/ops/dropout.h"
#include "kernels/ops/verdict.h"

typedef struct dp_device dp_device;

/* A parameter's gradient, which its first writer in a step overwrites and later ones add to. */
typedef struct {
    float *data;
    bool accumulate;
} dp_gradient;

/* Any alignment. A transposed operand is stored with rows and columns swapped. */
typedef struct {
    const void *data;
    int64_t stride; /* Elements between stored rows. */
    bool transposed;
} dp_operand;

/* c[m, n] (+)= a[m, k] b[k, n] + bias[n] */
typedef struct {
    dp_dtype dtype;
    int64_t m, n, k;
    dp_operand a, b;
    void *c;
    int64_t c_stride;
    dp_dtype c_dtype; /* `dtype` or FP32. */
    const void *bias; /* Optional, and only when c_dtype is `dtype`. */
    bool accumulate;  /* Only into FP32, and without a bias. */
} dp_matmul_args;

/* out = gelu(in) in the tanh form, or a plain conversion from FP32. */
typedef struct {
    dp_dtype dtype;
    int64_t count;
    const void *in;
    void *out;
} dp_map_args;

/* With `gelu_input`, first multiplies d_out in place by GELU's derivative there. Then sums d_out's
 * rows into d_bias. */
typedef struct {
    dp_dtype dtype;
    int64_t rows, width;
    void *d_out;
    const void *gelu_input;
    dp_gradient d_bias;
    void *workspace;
} dp_bias_backward_args;

/* out = silu(gate) up, where each row of `in` holds `width` gates and then as many ups. Backward
 * reads the gradient in `out`, and replaces `in` by its own. */
typedef struct {
    dp_dtype dtype;
    int64_t rows, width;
    void *in, *out;
} dp_swiglu_args;

typedef enum { DP_CURVE_NONE, DP_CURVE_RELU, DP_CURVE_GELU, DP_CURVE_TANH, DP_CURVE_SILU } dp_curve;

/* A tensor with a type of its own. Bytes can only be read, and count in 255ths. */
typedef struct {
    void *data;
    dp_dtype dtype;
} dp_typed;

/* out = dropout(curve(in)) + addend. With `at` it is the backward pass instead:
 * out = dropout(in x curve'(at)) + addend. The addend is optional; it, or `in`, may be `out`. */
typedef struct {
    int64_t samples, length, width;
    dp_curve curve;
    dp_dropout dropout;
    dp_typed in, out, addend, at;
} dp_pointwise_args;

/* out[s, t] = dropout(token_table[tokens[s, t]] + position_table[t]) */
typedef struct {
    int64_t samples, length, width;
    const int32_t *tokens;
    const float *token_table;
    const float *position_table; /* Optional. */
    dp_dropout dropout;
    float *out;
} dp_embedding_args;

/* Adds to both tables' gradients. */
typedef struct {
    int64_t samples, length, width;
    const int32_t *tokens;
    /* Rows sorted by token and then by row. Rows order[starts[i]..starts[i + 1]) hold one token,
     * for each i below the micro-batch's `distinct_tokens`. */
    const int32_t *order, *starts;
    const dp_batch_header *batch;
    dp_dropout dropout;
    const float *d_out;
    float *d_token_table, *d_position_table; /* Each is optional. */
} dp_embedding_backward_args;

/* sum = stream + dropout(branch); out = layer_norm(sum). The residual stream stays FP32.
 * Without a bias it is an RMS norm, which takes the mean to be 0. */
typedef struct {
    dp_dtype dtype;
    int64_t samples, length, width;
    const float *stream; /* It may be `sum` itself. */
    const void *branch;  /* Optional. */
    dp_dropout dropout;
    const float *gain, *bias;
    float epsilon;
    float *sum;
    void *out;
    float *moments; /* For each row, its mean and the reciprocal of its deviation. */
} dp_add_norm_args;

/* With z = (sum - mean) / deviation, g = d_out gain, and means taken along each row:
 *   d_stream = (g - mean(g) - z mean(g z)) / deviation + d_sum, without mean(g) for an RMS norm;
 *   d_branch = dropout(d_stream).
 * Down the columns, d_gain sums d_out z, d_bias sums d_out, and d_branch_bias sums d_branch as it
 * is stored, that is, after rounding to `dtype`. */
typedef struct {
    dp_dtype dtype;
    int64_t samples, length, width;
    const void *d_out;
    const float *d_sum; /* Optional: NULL where only the norm reads the sum. */
    const float *sum, *moments, *gain;
    dp_dropout dropout;
    float *d_stream;
    void *d_branch;             /* Optional. */
    dp_gradient d_gain, d_bias; /* The latter has no data for an RMS norm. */
    dp_gradient d_branch_bias;  /* Optional, with d_branch: for the layer that made the branch. */
    void *workspace;
} dp_add_norm_backward_args;

/* Of a `qkv` tensor, whose rows hold the query heads, then the key heads and the value heads. Each
 * key and value head serves heads / kv_heads neighbouring query heads. */
typedef struct {
    dp_dtype dtype;
    int64_t samples, length, heads, kv_heads, head_size;
} dp_attention_shape;

enum { DP_QUERY, DP_KEY, DP_VALUE };

DP_INLINE int64_t dp_qkv_width(const dp_attention_shape *s) {
    return (s->heads + 2 * s->kv_heads) * s->head_size;
}

/* Where in a row query head `head` finds its query, key or value. */
DP_INLINE int64_t dp_qkv_column(const dp_attention_shape *s, int64_t part, int64_t head) {
    int64_t shared = s->heads + (part - DP_KEY) * s->kv_heads + head / (s->heads / s->kv_heads);
    return (part == DP_QUERY ? head : shared) * s->head_size;
}

/* Rotary positions. With c and s the cosine and sine for pair i at a row's position in its sample,
 * the elements (x, y) at (i, i + head_size / 2) of each query and key head become
 * (x c - y s, y c + x s). With gains, a head first becomes z gain, where z = head x scale and
 * scale = 1 / sqrt(mean(head^2) + epsilon).
 *
 * Forward works in place if `in` is `out`, which it may be only without gains. It then leaves the
 * value heads alone, and otherwise copies them.
 *
 * Backward always works in place, and leaves the value heads alone: `out` holds the output's
 * gradient, and gets the input's. That is d, the gradient turned with -s for s. With gains it is
 * scale (g - z mean(g z)) for g = d gain, and d_gains sum d z over all rows and their heads. */
typedef struct {
    dp_attention_shape shape;
    const void *in; /* Backward reads it only with gains. */
    void *out;
    const float *angles;   /* For each position, head_size / 2 cosines and then as many sines. */
    const float *gains[2]; /* Optional: for queries and for keys. */
    float epsilon;
    float *scales;          /* With gains: [samples, length, heads + kv_heads] */
    dp_gradient d_gains[2]; /* The rest is for backward with gains only. */
    void *workspace;
} dp_rotary_args;

/* Causal softmax attention, scaled by 1/sqrt(head_size). Dropout acts on the probabilities, with
 * row = head * length + query and column = key. Backward reads what forward wrote. */
typedef struct {
    dp_attention_shape shape;
    const void *qkv;
    dp_dropout dropout;
    void *out;          /* [samples, length, heads, head_size] */
    float *log_sum_exp; /* [samples, heads, length] */
    const void *d_out;  /* Backward only. */
    void *d_qkv;        /* Backward only. */
    void *workspace;
} dp_attention_args;

/* Attention for the next shape.length positions of one sample, whose keys and values join those of
 * the `past` positions in the cache. */
typedef struct {
    dp_attention_shape shape;
    int64_t past;
    const void *qkv;
    void *cache; /* [positions, 2, kv_heads, head_size] */
    void *out;
    float *scores; /* Scratch: [length, heads, past + length] */
} dp_cached_attention_args;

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

/* The loss of a network with few outputs, and a mark that is reported beside it. With `classes`,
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
    float *losses, *marks; /* Any alignment. */
    void *d_scores;        /* Optional. It is weighted as the logits' gradient is. */
    const dp_batch_header *batch;
    const float *loss_scale;
} dp_row_loss_args;

/* Sets flags[s] to 1 if any of sample s's `count` values is not finite. Nothing clears them. */
typedef struct {
    dp_dtype dtype;
    int64_t samples, count;
    const void *values;
    int32_t *flags;
} dp_inspect_args;

/* *total += the sum of values */
typedef struct {
    int64_t count;
    const float *values;
    double *total;
    /* Rounds the sum to a multiple of 2^-20 first. Doubles add those exactly, up to 2^33, so the
     * order of later additions no longer matters. */
    bool on_grid;
} dp_sum_args;

/* out[i] = mean + deviation * draw i of the key's normal sequence */
typedef struct {
    int64_t count;
    uint64_t key;
    float mean, deviation;
    float *out; /* Any alignment. */
} dp_fill_args;

/* Flat parameter buffers are whole blocks of this many elements, and no block holds two tensors. */
enum { DP_PARAM_BLOCK = 64 };

/* Adds each block's sum of squares to `squares`. */
typedef struct {
    int64_t count;
    const float *gradients;
    dp_squares *squares;
    void *workspace;
} dp_squares_args;

/* One optimizer step on the flat buffers, by PyTorch's formulas; see kernels/ops/update.h. */
typedef struct {
    int64_t count;
    float *weights;
    void *half_weights; /* Optional: also gets the new weights, as `half_type`. */
    dp_dtype half_type;
    const float *gradients;
    float *first_moment;    /* SGD's momentum buffer. */
    float *second_moment;   /* NULL selects SGD. */
    const uint8_t *decayed; /* For each block, whether weight decay applies. */
    const dp_verdict *verdict;
    float lr, weight_decay, epsilon;
    float beta1, beta2;           /* SGD's momentum is beta1. */
    float beta1_rest, beta2_rest; /* 1 - beta, taken before rounding to FP32. */
} dp_update_args;

/* Gradients in fixed point, whose sums do not depend on the order of addition. */
enum { DP_FIXED_FRACTION_BITS = 44 };

/* to_fixed: sums (+)= the gradients over the loss scale, rounded to nearest. One that is NaN, or
 * whose magnitude is not below `limit`, adds 0 and sets *overflow to 1; nothing clears it. A sum of
 * n terms cannot wrap if n * limit is at most 2^(63 - DP_FIXED_FRACTION_BITS).
 * from_fixed: gradients = the sums, rounded to nearest. */
typedef struct {
    int64_t count; /* Whole blocks. */
    float *gradients;
    int64_t *sums;
    double *overflow; /* The rest is for to_fixed only. */
    bool accumulate;
    float limit; /* At most 2^(62 - DP_FIXED_FRACTION_BITS). */
    const float *loss_scale;
} dp_fixed_args;

/* *checksum = a sum of hashes of each value's bits and position, the same on every back end. */
typedef struct {
    int64_t count; /* Whole blocks. */
    const float *values;
    uint64_t *checksum;
    void *workspace; /* DP_NORM_PARTIALS words of 64 bits. */
} dp_checksum_args;

typedef struct {
    void (*matmul)(dp_device *, const dp_matmul_args *);
    void (*convert)(dp_device *, const dp_map_args *);
    void (*gelu)(dp_device *, const dp_map_args *);
    void (*bias_backward)(dp_device *, const dp_bias_backward_args *);
    void (*swiglu)(dp_device *, const dp_swiglu_args *);
    void (*swiglu_backward)(dp_device *, const dp_swiglu_args *);
    void (*pointwise)(dp_device *, const dp_pointwise_args *);
    void (*embedding)(dp_device *, const dp_embedding_args *);
    void (*embedding_backward)(dp_device *, const dp_embedding_backward_args *);
    void (*add_norm)(dp_device *, const dp_add_norm_args *);
    void (*add_norm_backward)(dp_device *, const dp_add_norm_backward_args *);
    void (*rotary)(dp_device *, const dp_rotary_args *);
    void (*rotary_backward)(dp_device *, const dp_rotary_args *);
    void (*attention)(dp_device *, const dp_attention_args *);
    void (*attention_backward)(dp_device *, const dp_attention_args *);
    void (*cached_attention)(dp_device *, const dp_cached_attention_args *);
    void (*cross_entropy)(dp_device *, const dp_cross_entropy_args *);
    void (*row_loss)(dp_device *, const dp_row_loss_args *);
    void (*sum)(dp_device *, const dp_sum_args *);
    void (*fill)(dp_device *, const dp_fill_args *);
    void (*inspect)(dp_device *, const dp_inspect_args *);
    void (*squares)(dp_device *, const dp_squares_args *);
    void (*judge)(dp_device *, const dp_judge_args *);
    void (*update)(dp_device *, const dp_update_args *);
    void (*to_fixed)(dp_device *, const dp_fixed_args *);
    void (*from_fixed)(dp_device *, const dp_fixed_args *);
    void (*checksum)(dp_device *, const dp_checksum_args *);
} dp_kernels;
