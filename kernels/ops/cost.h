/* What each kernel's call must at least do: useful FLOPs, and bytes to and from memory if it reads
 * and writes each tensor once. */
#pragma once

#include "kernels/kernels.h"

typedef struct {
    double flops, bytes;
    int64_t sizes[4]; /* To tell calls of one kernel apart; unused ones are 0. */
} dp_cost;

/* The kernels of a training step and a save: X(name, the type of its arguments). */
#define DP_COSTED_KERNELS(X)                                                                       \
    X(matmul, dp_matmul_args)                                                                      \
    X(convert, dp_map_args)                                                                        \
    X(gelu, dp_map_args)                                                                           \
    X(bias_backward, dp_bias_backward_args)                                                        \
    X(swiglu, dp_swiglu_args)                                                                      \
    X(swiglu_backward, dp_swiglu_args)                                                             \
    X(embedding, dp_embedding_args)                                                                \
    X(embedding_backward, dp_embedding_backward_args)                                              \
    X(add_norm, dp_add_norm_args)                                                                  \
    X(add_norm_backward, dp_add_norm_backward_args)                                                \
    X(rotary, dp_rotary_args)                                                                      \
    X(rotary_backward, dp_rotary_args)                                                             \
    X(attention, dp_attention_args)                                                                \
    X(attention_backward, dp_attention_args)                                                       \
    X(cross_entropy, dp_cross_entropy_args)                                                        \
    X(sum, dp_sum_args)                                                                            \
    X(squares, dp_squares_args)                                                                    \
    X(update, dp_update_args)                                                                      \
    X(to_fixed, dp_fixed_args)                                                                     \
    X(from_fixed, dp_fixed_args)                                                                   \
    X(checksum, dp_checksum_args)

#define DP_DECLARE_COST(name, type) dp_cost dp_cost_of_##name(const type *a);
DP_COSTED_KERNELS(DP_DECLARE_COST)
