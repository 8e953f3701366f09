/* Moves one attention head between an activation and a thread's own padded copies of it. */
#pragma once

#include "kernels/cpu/simd/tile.h"
#include "kernels/ops/attention_workspace.h"

enum { BLOCK = DP_CPU_ATTENTION_BLOCK };

/* Some rows of one head's [length, head_size] matrix. */
typedef struct {
    void *data;
    dp_dtype dtype;
    int64_t stride, rows, size;
} head_view;

VEC_INLINE head_view block_of(head_view whole, int64_t first) {
    whole.data = dp_element(whole.data, whole.dtype, first * whole.stride);
    whole.rows = dp_min(whole.rows - first, BLOCK);
    return whole;
}

/* A copy's rows are padded to whole tiles, and their number to whole blocks, with zeros. */
VEC_INLINE int64_t float_stride(int64_t head_size) {
    return dp_round_up(head_size, TILE_COLUMNS);
}

/* Gives the stride of a copy that is made of the words that tiles multiply fastest. */
VEC_INLINE int64_t word_stride(dp_dtype dtype, int64_t head_size) {
    return float_stride(head_size) / (multiplies_pairs(dtype) ? 2 : 1);
}

VEC_INLINE void clear_if_padded(head_view from, float *to, int64_t stride) {
    if (from.rows % BLOCK != 0 || from.size % TILE_COLUMNS != 0)
        memset(to, 0, (size_t)(dp_round_up(from.rows, BLOCK) * stride) * sizeof(float));
}

VEC_INLINE void gather_as(head_view from, dp_dtype type, float *to, int64_t stride) {
    for (int64_t row = 0; row < from.rows; row++) {
        DP_EACH_VEC(i, n, from.size, {
            store(to + row * stride + i, load_as(from.data, type, row * from.stride + i, n), LANES);
        });
    }
}

static inline void gather_floats(head_view from, float *to) {
    int64_t stride = float_stride(from.size);
    clear_if_padded(from, to, stride);
    DP_WITH_TYPE(type, from.dtype, gather_as(from, type, to, stride));
}

static inline void gather_words(head_view from, float *to) {
    if (!multiplies_pairs(from.dtype)) {
        gather_floats(from, to);
        return;
    }
    int64_t stride = word_stride(from.dtype, from.size);
    clear_if_padded(from, to, stride);
    for (int64_t row = 0; row < from.rows; row++) {
        DP_EACH_VEC(i, n, from.size, {
            hvec halves = load_halves((const uint16_t *)from.data + row * from.stride + i, n);
            store_halves((uint16_t *)(to + row * stride) + i, halves, LANES);
        });
    }
}

VEC_INLINE void scatter_as(const float *from, const float *factors, head_view to, dp_dtype type) {
    int64_t stride = float_stride(to.size);
    for (int64_t row = 0; row < to.rows; row++) {
        float factor = factors ? factors[row] : 1;
        DP_EACH_VEC(i, n, to.size, {
            vec value = load(from + row * stride + i, LANES) * factor;
            store_as(to.data, type, row * to.stride + i, value, n);
        });
    }
}

/* Multiplies each row by its factor, if there are any. */
static inline void scatter(const float *from, const float *factors, head_view to) {
    DP_WITH_TYPE(type, to.dtype, scatter_as(from, factors, to, type));
}

/* [BLOCK, stride] to [stride, BLOCK] */
static inline void transpose_block(const float *from, int64_t stride, float *to) {
    for (int64_t row = 0; row < BLOCK; row += 4) {
        for (int64_t column = 0; column < stride; column += 4)
            transpose_4x4(from + row * stride + column, stride, to + column * BLOCK + row, BLOCK);
    }
}

VEC_INLINE void prefetch_head(head_view view) {
    int64_t element = dp_dtype_size(view.dtype);
    prefetch_rows(view.data, view.stride * element, view.rows, view.size * element);
}
