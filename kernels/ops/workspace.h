/* How much scratch memory each kernel needs, and how it is laid out. These are host functions of
 * shape and target, outside the CUDA module, so that a plan can be made for an absent GPU. A
 * workspace sized for some number of samples serves any smaller number. */
#pragma once

#include "kernels/device.h"

DP_BEGIN_C

/* Sums down the columns go through partial sums over runs of rows. How many depends on the shape
 * alone, so the result does not depend on the number of threads. */
DP_INLINE int64_t dp_column_partials(int64_t rows) {
    return dp_min(dp_ceil_div(rows, 64), 1024);
}

/* On a GPU, a norm's backward makes a partial sum in each block, with a thread for every 8 columns.
 * These many blocks fill a large GPU once, and each has rows enough to pay for writing its sums. */
DP_INLINE int64_t dp_cuda_norm_partials(int64_t rows, int64_t width) {
    int64_t filling = (1 << 20) / dp_round_up(width, 256);
    return dp_min(dp_ceil_div(rows, 16), dp_max(filling, 256));
}

enum { DP_NORM_PARTIALS = 1024 }; /* The most blocks that sum squares or a checksum on a GPU. */

int64_t dp_bias_backward_workspace(int64_t rows, int64_t width);
int64_t dp_add_norm_backward_workspace(int64_t rows, int64_t width);
int64_t dp_rotary_backward_workspace(const dp_attention_shape *shape);
int64_t dp_squares_workspace(void);
int64_t dp_attention_workspace(const dp_target *target, const dp_attention_shape *shape,
                               bool backward);
/* What the back end allocates for its matrix library when it is opened. */
int64_t dp_matmul_workspace(const dp_target *target);
/* How many rows of logits the head holds at once where memory allows: a multiple of the fewest. */
enum { DP_FEWEST_LOGIT_ROWS = 128 };
int64_t dp_logit_rows(const dp_target *target, int64_t row_bytes);

/* CPU products copy operands into three FP32 tiles: large ones that all threads share, or, under
 * same_for_any_threads, this much for each thread. */
enum { DP_CPU_MATMUL_THREAD_BYTES = 3 << 20 };

/* CPU attention: each thread has its own FP32 copies of one head, padded to whole tiles. */
enum { DP_CPU_ATTENTION_BLOCK = 32 }; /* Queries at a time; no tile is larger. */
int64_t dp_cpu_attention_thread_floats(const dp_attention_shape *shape, bool backward);

/* Flash attention pads a head to 64 or 128, and its backward pass keeps this much for each query.
 */
enum { DP_FLASH_QUERY_BYTES = 16 };
bool dp_takes_flash_path(const dp_target *target, const dp_attention_shape *shape);

/* Other CUDA attention takes `pairs` (sample, head) pairs and `queries` rows at a time, which
 * bounds the score matrices; heads that share keys stay together. Offsets are in bytes. */
typedef struct {
    int64_t pairs, queries;
    int64_t score_stride, head_stride; /* Padded for tensor cores. */
    int64_t qkv, out; /* [3][pairs][length][head_stride], and one such; `out` is also d_out. */
    int64_t scores, weights;     /* [pairs][queries][score_stride] in FP32, and in the dtype. */
    int64_t d_weights, d_scores; /* Likewise, backward only. */
    int64_t d_qkv;               /* As qkv but FP32, backward only. */
    int64_t bytes;
} dp_cuda_attention_layout;

dp_cuda_attention_layout dp_cuda_attention_plan(const dp_attention_shape *shape, bool backward);

DP_END_C
