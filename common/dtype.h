/* Element types of tensors. */
#pragma once

#include <string.h>

#include "common/base.h"

typedef enum { DP_F32, DP_BF16, DP_F16, DP_F64, DP_I64, DP_U8 } dp_dtype;

DP_INLINE int64_t dp_dtype_size(dp_dtype type) {
    return type == DP_U8 ? 1 : type == DP_BF16 || type == DP_F16 ? 2 : type == DP_F32 ? 4 : 8;
}

/* The address of element `index`. Like strchr, it leaves constness to the caller. */
DP_INLINE void *dp_element(const void *data, dp_dtype type, int64_t index) {
    return (char *)data + index * dp_dtype_size(type);
}

DP_INLINE uint32_t dp_float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

DP_INLINE float dp_float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float dp_bf16_to_float(uint16_t value) {
    return dp_float_from_bits((uint32_t)value << 16);
}

/* Rounds to nearest, ties to even; a NaN stays one. */
static inline uint16_t dp_float_to_bf16(float value) {
    uint32_t bits = dp_float_bits(value);
    bool is_nan = (bits & 0x7fffffffU) > 0x7f800000U;
    return (uint16_t)((is_nan ? 0x7fc00000U : bits + 0x7fffU + ((bits >> 16) & 1)) >> 16);
}

/* As FP32 bit patterns: the gap between the two exponent biases, fp16's smallest normal number, and
 * the smallest that rounds to its infinity. */
enum {
    DP_F16_REBIAS = 112 << 23,
    DP_F16_SMALLEST_NORMAL = 113 << 23,
    DP_F16_TOO_LARGE = 0x477ff000
};

static inline float dp_f16_to_float(uint16_t value) {
    uint32_t magnitude = value & 0x7fffU, sign = (value & 0x8000U) << 16;
    uint32_t bits = magnitude < 0x400    ? dp_float_bits((float)magnitude * 0x1p-24F)
                    : magnitude < 0x7c00 ? (magnitude << 13) + DP_F16_REBIAS
                                         : magnitude << 13 | 0x7f800000U;
    return dp_float_from_bits(sign | bits);
}

/* Rounds as for bf16. */
static inline uint16_t dp_float_to_f16(float value) {
    uint32_t magnitude = dp_float_bits(value) & 0x7fffffffU, bits;
    if (magnitude < DP_F16_SMALLEST_NORMAL) /* Floats near 0.5 step as fp16's subnormals do. */
        bits = dp_float_bits(dp_float_from_bits(magnitude) + 0.5F) - dp_float_bits(0.5F);
    else if (magnitude < DP_F16_TOO_LARGE)
        bits = (magnitude - DP_F16_REBIAS + 0xfffU + (magnitude >> 13 & 1)) >> 13;
    else
        bits = magnitude > 0x7f800000U ? 0x7e00 : 0x7c00;
    return (uint16_t)((dp_float_bits(value) >> 16 & 0x8000U) | bits);
}

/* This serves either 16-bit type. */
static inline float dp_half_to_float(uint16_t value, dp_dtype type) {
    return type == DP_BF16 ? dp_bf16_to_float(value) : dp_f16_to_float(value);
}

static inline uint16_t dp_float_to_half(float value, dp_dtype type) {
    return type == DP_BF16 ? dp_float_to_bf16(value) : dp_float_to_f16(value);
}
