/* A register-tiled product of operands that are in cache already. They are made of 32-bit words:
 * floats, or, where the processor multiplies those, pairs of bf16 that are neighbours in depth. */
#pragma once

#include "kernels/cpu/simd/vec.h"

enum { TILE_ROWS = LANES == 16 ? 8 : 4, TILE_COLUMNS = 2 * LANES };

VEC_INLINE bool multiplies_pairs(dp_dtype type) {
#ifdef DP_HAS_AVX512_BF16
    return type == DP_BF16;
#else
    return false;
#endif
}

VEC_INLINE vec multiply_add(vec sum, float a, vec b, bool pairs) {
#ifdef DP_HAS_AVX512_BF16
    if (pairs)
        return _mm512_dpbf16_ps(sum, (__m512bh)b, (__m512bh)_mm512_set1_ps(a));
#endif
    return sum + a * b;
}

/* Word (row, k) is data[row * row_step + k * k_step], so either order of storage will do. */
typedef struct {
    const float *data;
    int64_t row_step, k_step;
} tile_operand;

typedef struct {
    vec left[TILE_ROWS], right[TILE_ROWS];
} tile;

/* a[TILE_ROWS, depth] b[depth, TILE_COLUMNS] */
VEC_INLINE tile tile_product(tile_operand a, const float *b, int64_t b_stride, int64_t depth,
                             bool pairs) {
    tile sum;
#pragma GCC unroll 8
    for (int row = 0; row < TILE_ROWS; row++)
        sum.left[row] = sum.right[row] = splat(0);
    for (int64_t k = 0; k < depth; k++) {
        vec b_left = load(b + k * b_stride, LANES), b_right = load(b + k * b_stride + LANES, LANES);
#pragma GCC unroll 8
        for (int row = 0; row < TILE_ROWS; row++) {
            float factor = a.data[row * a.row_step + k * a.k_step];
            sum.left[row] = multiply_add(sum.left[row], factor, b_left, pairs);
            sum.right[row] = multiply_add(sum.right[row], factor, b_right, pairs);
        }
    }
    return sum;
}

VEC_INLINE void tile_store(tile sum, float *c, int64_t c_stride, bool accumulate) {
#pragma GCC unroll 8
    for (int row = 0; row < TILE_ROWS; row++) {
        float *left = c + row * c_stride, *right = left + LANES;
        store(left, accumulate ? sum.left[row] + load(left, LANES) : sum.left[row], LANES);
        store(right, accumulate ? sum.right[row] + load(right, LANES) : sum.right[row], LANES);
    }
}

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...)                                                                         \
    __builtin_shuffle(a, b, (int32_t __attribute__((vector_size(16)))){__VA_ARGS__})
#endif

VEC_INLINE void transpose_4x4(const float *from, int64_t from_stride, float *to,
                              int64_t to_stride) {
    quad in[4];
    for (int i = 0; i < 4; i++)
        memcpy(&in[i], from + i * from_stride, sizeof(quad));
    quad low01 = SHUFFLE(in[0], in[1], 0, 4, 1, 5), high01 = SHUFFLE(in[0], in[1], 2, 6, 3, 7);
    quad low23 = SHUFFLE(in[2], in[3], 0, 4, 1, 5), high23 = SHUFFLE(in[2], in[3], 2, 6, 3, 7);
    quad out[4] = {SHUFFLE(low01, low23, 0, 1, 4, 5), SHUFFLE(low01, low23, 2, 3, 6, 7),
                   SHUFFLE(high01, high23, 0, 1, 4, 5), SHUFFLE(high01, high23, 2, 3, 6, 7)};
    for (int i = 0; i < 4; i++)
        memcpy(to + i * to_stride, &out[i], sizeof(quad));
}
