#include "kernels/ops/workspace.h"

static const int64_t float_bytes = sizeof(float);

int64_t dp_bias_backward_workspace(int64_t rows, int64_t width) {
    return dp_column_partials(rows) * width * float_bytes;
}

int64_t dp_add_norm_backward_workspace(int64_t rows, int64_t width) {
    return 3 * dp_max(dp_column_partials(rows), dp_cuda_norm_partials(rows, width)) * width *
           float_bytes;
}

int64_t dp_rotary_backward_workspace(const dp_attention_shape *shape) {
    return 2 * dp_bias_backward_workspace(shape->samples * shape->length, shape->head_size);
}

int64_t dp_squares_workspace(void) {
    return DP_NORM_PARTIALS * (int64_t)sizeof(dp_squares);
}

int64_t dp_matmul_workspace(const dp_target *target) {
    if (target->kind == DP_DEVICE_CPU)
        return dp_max(12 * DP_MIB, target->threads * (int64_t)DP_CPU_MATMUL_THREAD_BYTES);
    return (target->capability >= 90 ? 32 : 4) * DP_MIB; /* As cuBLAS recommends. */
}

/* Each chunk rereads the head's weights and its FP32 gradient, so chunks must not be small. */
int64_t dp_logit_rows(const dp_target *target, int64_t row_bytes) {
    if (target->kind == DP_DEVICE_CUDA)
        return 16384;
    return dp_max(64 * DP_MIB / row_bytes / DP_FEWEST_LOGIT_ROWS, 1) * DP_FEWEST_LOGIT_ROWS;
}

int64_t dp_cpu_attention_thread_floats(const dp_attention_shape *shape, bool backward) {
    int64_t length = dp_round_up(shape->length, DP_CPU_ATTENTION_BLOCK);
    int64_t row = dp_round_up(shape->head_size, DP_CPU_ATTENTION_BLOCK);
    int64_t head = length * row, block = DP_CPU_ATTENTION_BLOCK * row;
    int64_t scores = DP_CPU_ATTENTION_BLOCK * length;
    return backward ? 4 * head + 3 * block + 2 * scores : 2 * head + 2 * block + scores;
}

static int64_t carve(int64_t *used, int64_t bytes) {
    int64_t offset = *used;
    *used += dp_round_up(bytes, DP_ALIGNMENT);
    return offset;
}

dp_cuda_attention_layout dp_cuda_attention_plan(const dp_attention_shape *shape, bool backward) {
    /* Blocks of queries skip the keys that the causal mask hides from all of them. */
    const int64_t most_queries = 256, most_scores = 32 * DP_MIB, most_pairs = 32768,
                  most_rows = 131072;
    dp_cuda_attention_layout layout = {.queries = dp_min(shape->length, most_queries),
                                       .score_stride = dp_round_up(shape->length, 8),
                                       .head_stride = dp_round_up(shape->head_size, 8)};
    int64_t fitting = dp_min(most_scores / (layout.queries * layout.score_stride), most_pairs);
    fitting = dp_min(fitting, most_rows / shape->length);
    int64_t group = shape->heads / shape->kv_heads;
    layout.pairs = dp_min(shape->samples * shape->heads, dp_max(fitting / group, 1) * group);

    int64_t element = dp_dtype_size(shape->dtype);
    int64_t heads = layout.pairs * shape->length * layout.head_stride;
    int64_t scores = layout.pairs * layout.queries * layout.score_stride;
    layout.qkv = carve(&layout.bytes, 3 * heads * element);
    layout.out = carve(&layout.bytes, heads * element);
    layout.scores = carve(&layout.bytes, scores * float_bytes);
    layout.weights = carve(&layout.bytes, scores * element);
    if (backward) {
        layout.d_weights = carve(&layout.bytes, scores * float_bytes);
        layout.d_scores = carve(&layout.bytes, scores * element);
        layout.d_qkv = carve(&layout.bytes, 3 * heads * float_bytes);
    }
    return layout;
}

bool dp_takes_flash_path(const dp_target *target, const dp_attention_shape *s) {
    return target->kind == DP_DEVICE_CUDA && target->capability >= 80 && !target->avoids_flash &&
           s->dtype != DP_F32 && s->head_size % 8 == 0 && s->head_size >= 32 && s->head_size <= 128;
}

int64_t dp_attention_workspace(const dp_target *target, const dp_attention_shape *shape,
                               bool backward) {
    if (target->kind == DP_DEVICE_CPU)
        return target->threads * dp_cpu_attention_thread_floats(shape, backward) * float_bytes;
    if (dp_takes_flash_path(target, shape))
        return backward ? shape->samples * shape->heads * shape->length * DP_FLASH_QUERY_BYTES : 0;
    return dp_cuda_attention_plan(shape, backward).bytes;
}
