/* Sums whose order does not matter: their kernels, and the arithmetic that both back ends share.
 *
 * AVX2 cannot convert between floats and 64-bit integers, so the conversions go through doubles'
 * bit patterns, 32 bits at a time. They have no branches, and no products that could be fused. */
#pragma once

#include "kernels/ops/cost.h"

/* Gradients in fixed point, whose sums do not depend on the order of addition. */
enum { DP_FIXED_FRACTION_BITS = 44 };

/* to_fixed: sums (+)= the gradients over the loss scale, rounded to nearest. One that is NaN, or
 * whose magnitude is not below `limit`, adds 0 and sets *overflow to 1; nothing clears it. A sum of
 * n terms cannot wrap if n * limit is at most 2^(63 - DP_FIXED_FRACTION_BITS).
 * from_fixed: gradients = the sums, rounded to nearest. */
typedef struct {
    int64_t count; /* It is a multiple of DP_PARAM_BLOCK. */
    float *gradients;
    int64_t *sums;
    double *overflow; /* Only to_fixed uses the fields from here on. */
    bool accumulate;
    float limit; /* At most 2^(62 - DP_FIXED_FRACTION_BITS). */
    const float *loss_scale;
} dp_fixed_args;

static inline dp_cost dp_cost_of_to_fixed(const dp_fixed_args *a) {
    return dp_streaming_cost(a->count, 0,
                             DP_FLOAT_BYTES + (a->accumulate ? 2 : 1) * dp_dtype_size(DP_I64));
}

static inline dp_cost dp_cost_of_from_fixed(const dp_fixed_args *a) {
    return dp_streaming_cost(a->count, 0, DP_FLOAT_BYTES + dp_dtype_size(DP_I64));
}

/* *checksum = a sum of hashes of each value's bits and position, the same on every back end. */
typedef struct {
    int64_t count; /* It is a multiple of DP_PARAM_BLOCK. */
    const float *values;
    uint64_t *checksum;
    void *workspace; /* See dp_squares_workspace. */
} dp_checksum_args;

static inline dp_cost dp_cost_of_checksum(const dp_checksum_args *a) {
    return dp_streaming_cost(a->count, 0, DP_FLOAT_BYTES);
}

/* A binade is the range from a power of 2 to the next. In the low one, doubles are one unit of
 * fixed point apart, and in the high one 2^32 units. */
#define DP_FIXED_LOW_BINADE ((double)(INT64_C(1) << (52 - DP_FIXED_FRACTION_BITS)))
#define DP_FIXED_HIGH_BINADE (DP_FIXED_LOW_BINADE * 4294967296.0)

DP_INLINE uint64_t dp_double_bits(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

DP_INLINE double dp_double_from_bits(uint64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* All ones if the value is NaN or its magnitude is not below `limit`, else 0. */
DP_INLINE uint32_t dp_overflow_mask(float value, float limit) {
    int32_t magnitude = (int32_t)(dp_float_bits(value) & 0x7fffffffU);
    return 0U - (uint32_t)(magnitude >= (int32_t)dp_float_bits(limit));
}

/* Rounds to nearest, ties to even. What overflows gives 0. */
DP_INLINE int64_t dp_to_fixed(float value, float limit) {
    /* Adding the middle of a binade rounds to its step, and leaves the count in the low bits. */
    const double high_middle = 1.5 * DP_FIXED_HIGH_BINADE, low_middle = 1.5 * DP_FIXED_LOW_BINADE;
    double kept = dp_float_from_bits(dp_float_bits(value) & ~dp_overflow_mask(value, limit));
    double high = kept + high_middle;
    double low = (kept - (high - high_middle)) + low_middle;
    return (int64_t)((dp_double_bits(high) << 32) + dp_double_bits(low) -
                     dp_double_bits(low_middle));
}

/* Beyond 2^53, folds the low 11 bits into the next one. A double then holds the integer exactly,
 * and it rounds to the same float as before. */
DP_INLINE uint64_t dp_fit_to_double(uint64_t bits) {
    uint64_t excess = (bits + (UINT64_C(1) << 53)) >> 54;
    uint64_t dropped = (0 - excess) >> 53;
    return (bits | ((bits & dropped) + dropped)) & ~dropped;
}

/* Rounds once, to nearest, ties to even. */
DP_INLINE float dp_from_fixed(int64_t sum) {
    uint64_t biased = dp_fit_to_double((uint64_t)sum) ^ (UINT64_C(1) << 63);
    double high = dp_double_from_bits(dp_double_bits(DP_FIXED_HIGH_BINADE) | (biased >> 32));
    double low = dp_double_from_bits(dp_double_bits(DP_FIXED_LOW_BINADE) | (biased & 0xffffffffU));
    const double bias = DP_FIXED_LOW_BINADE * 2048; /* 2^63 in fixed point. */
    return (float)((high - (DP_FIXED_HIGH_BINADE + bias + DP_FIXED_LOW_BINADE)) + low);
}

/* A checksum is the sum of hash(value) * (position + 1). The hash is one-to-one on 32 bits, so
 * among up to 2^32 values a change of one, or a swap of two, always moves it. This is the share of
 * `count` values from position `first`, with the product taken apart so that 32-bit factors do. */
DP_INLINE uint64_t dp_checksum_run(const float *values, uint32_t count, int64_t first) {
    uint64_t plain = 0, weighted = 0;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t hash = dp_float_bits(values[i]) * 0x9e3779b9U;
        hash ^= hash >> 16;
        plain += hash;
        weighted += (uint64_t)hash * i;
    }
    return plain * (uint64_t)(first + 1) + weighted;
}
