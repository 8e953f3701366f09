/* Vectors of DP_LANES floats in the compiler's generic vector types. This folder is compiled once
 * for each instruction set, with its own DP_ISA name, lane count and flags. */
#pragma once

#ifdef __AVX2__
#include <immintrin.h>
#endif
#if defined(__AVX512F__) && DP_LANES == 16
#define DP_HAS_AVX512
#endif
#if defined(DP_HAS_AVX512) && defined(__AVX512BF16__)
#define DP_HAS_AVX512_BF16
#endif

#include "kernels/kernels.h"

enum { LANES = DP_LANES };

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t ivec __attribute__((vector_size(4 * LANES)));
typedef uint32_t uvec __attribute__((vector_size(4 * LANES)));
typedef uint16_t hvec __attribute__((vector_size(2 * LANES)));

#define VEC_INLINE static inline __attribute__((always_inline))

/* Runs the body for i = 0, LANES, ... below `count`, with n = how many lanes hold elements. The
 * body is expanded twice, so that whole vectors never pay for the partial one at the end. */
#define DP_EACH_VEC(i, n, count, ...)                                                              \
    do {                                                                                           \
        const int64_t each_count = (count);                                                        \
        int64_t i = 0;                                                                             \
        for (; i + LANES <= each_count; i += LANES) {                                              \
            const int n = LANES;                                                                   \
            __VA_ARGS__                                                                            \
        }                                                                                          \
        if (i < each_count) {                                                                      \
            const int n = (int)(each_count - i);                                                   \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    } while (0)

/* Expands the statements once for each compute type, with `type` a constant that equals `dtype`, so
 * that loops within them do not test it. */
#define DP_WITH_TYPE(type, dtype, ...)                                                             \
    do {                                                                                           \
        if ((dtype) == DP_F32) {                                                                   \
            const dp_dtype type = DP_F32;                                                          \
            __VA_ARGS__;                                                                           \
        } else if ((dtype) == DP_BF16) {                                                           \
            const dp_dtype type = DP_BF16;                                                         \
            __VA_ARGS__;                                                                           \
        } else {                                                                                   \
            const dp_dtype type = DP_F16;                                                          \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
    } while (0)

VEC_INLINE vec splat(float value) {
    return value - (vec){0};
}

VEC_INLINE ivec lane_numbers(void) {
    static const int32_t numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    ivec result;
    memcpy(&result, numbers, sizeof result);
    return result;
}

VEC_INLINE vec choose(ivec mask, vec if_set, vec if_clear) {
    return (vec)((mask & (ivec)if_set) | (~mask & (ivec)if_clear));
}

/* `value` in the first n lanes and `rest` in the others. */
VEC_INLINE vec first_lanes(vec value, int n, float rest) {
    return n == LANES ? value : choose(lane_numbers() < n, value, splat(rest));
}

/* Both return `b` if either is NaN. */
#ifdef DP_HAS_AVX512
#define vec_max(a, b) ((vec)_mm512_max_ps(a, b))
#define vec_min(a, b) ((vec)_mm512_min_ps(a, b))
#elif defined(__AVX2__) && DP_LANES == 8
#define vec_max(a, b) ((vec)_mm256_max_ps(a, b))
#define vec_min(a, b) ((vec)_mm256_min_ps(a, b))
#else
VEC_INLINE vec vec_max(vec a, vec b) {
    return choose(a > b, a, b);
}

VEC_INLINE vec vec_min(vec a, vec b) {
    return choose(a < b, a, b);
}
#endif

typedef float quad __attribute__((vector_size(16)));

/* It adds by halves, which gives the same order for any number of lanes. */
VEC_INLINE float lane_sum(vec value) {
    quad quads[LANES / 4];
    memcpy(quads, &value, sizeof quads);
#pragma GCC unroll 2
    for (int half = LANES / 8; half > 0; half /= 2) {
        for (int i = 0; i < half; i++)
            quads[i] += quads[i + half];
    }
    return (quads[0][0] + quads[0][2]) + (quads[0][1] + quads[0][3]);
}

VEC_INLINE float lane_max(vec value) {
    float highest = value[0];
    for (int i = 1; i < LANES; i++)
        highest = highest > value[i] ? highest : value[i];
    return highest;
}

/* Loads take n elements at any alignment and zero the other lanes; stores write n elements. */
#ifdef DP_HAS_AVX512
#define FIRST(n) ((__mmask16)((1U << (n)) - 1))

VEC_INLINE vec load(const float *from, int n) {
    return n == LANES ? _mm512_loadu_ps(from) : _mm512_maskz_loadu_ps(FIRST(n), from);
}

VEC_INLINE void store(float *to, vec value, int n) {
    if (n == LANES)
        _mm512_storeu_ps(to, value);
    else
        _mm512_mask_storeu_ps(to, FIRST(n), value);
}

VEC_INLINE hvec load_halves(const uint16_t *from, int n) {
    return (hvec)(n == LANES ? _mm256_loadu_si256((const void *)from)
                             : _mm256_maskz_loadu_epi16(FIRST(n), from));
}

VEC_INLINE void store_halves(uint16_t *to, hvec halves, int n) {
    if (n == LANES)
        _mm256_storeu_si256((void *)to, (__m256i)halves);
    else
        _mm256_mask_storeu_epi16(to, FIRST(n), (__m256i)halves);
}

/* gcc converts generic vectors of this size a half at a time. */
#define widened(halves) ((uvec)_mm512_cvtepu16_epi32((__m256i)(halves)))
#define narrowed(words) ((hvec)_mm512_cvtepi32_epi16((__m512i)(words)))
#else
VEC_INLINE vec load(const float *from, int n) {
    vec value = {0};
    memcpy(&value, from, (size_t)n * sizeof(float));
    return value;
}

VEC_INLINE void store(float *to, vec value, int n) {
    memcpy(to, &value, (size_t)n * sizeof(float));
}

VEC_INLINE hvec load_halves(const uint16_t *from, int n) {
    hvec halves = {0};
    memcpy(&halves, from, (size_t)n * sizeof(uint16_t));
    return halves;
}

VEC_INLINE void store_halves(uint16_t *to, hvec halves, int n) {
    memcpy(to, &halves, (size_t)n * sizeof(uint16_t));
}

#define widened(halves) __builtin_convertvector(halves, uvec)
#define narrowed(words) __builtin_convertvector(words, hvec)
#endif

/* These four convert as common/dtype.h does. */
VEC_INLINE vec from_bf16(hvec halves) {
    return (vec)(widened(halves) << 16);
}

VEC_INLINE hvec to_bf16(vec value) {
#ifdef DP_HAS_AVX512_BF16
    enum { NAN_OR_SUBNORMAL = 0xa1 }; /* The instruction treats these classes in its own way. */
    if (__builtin_expect(!_mm512_fpclass_ps_mask(value, NAN_OR_SUBNORMAL), 1))
        return (hvec)_mm512_cvtneps_pbh(value);
#endif
    uvec bits = (uvec)value;
    vec rounded = (vec)(bits + 0x7fffU + ((bits >> 16) & 1U));
    ivec is_nan = (ivec)(bits & 0x7fffffffU) > 0x7f800000;
    return narrowed((uvec)choose(is_nan, splat(NAN), rounded) >> 16);
}

#ifdef DP_HAS_AVX512
VEC_INLINE vec from_f16(hvec halves) {
    return (vec)_mm512_cvtph_ps((__m256i)halves);
}

VEC_INLINE hvec to_f16(vec value) {
    return (hvec)_mm512_cvtps_ph((__m512)value, _MM_FROUND_TO_NEAREST_INT);
}
#else
VEC_INLINE vec from_f16(hvec halves) {
    uvec bits = widened(halves);
    ivec magnitude = (ivec)bits & 0x7fff;
    ivec normal =
        ((magnitude << 13) + (int32_t)DP_F16_REBIAS) | ((magnitude >= 0x7c00) & 0x7f800000);
    vec subnormal = __builtin_convertvector(magnitude, vec) * 0x1p-24F;
    return (vec)((uvec)choose(magnitude < 0x400, subnormal, (vec)normal) | (bits & 0x8000U) << 16);
}

VEC_INLINE hvec to_f16(vec value) {
    uvec magnitude = (uvec)value & 0x7fffffffU;
    uvec subnormal = (uvec)((vec)magnitude + 0.5F) - (uvec)splat(0.5F);
    uvec normal = (magnitude - (uint32_t)DP_F16_REBIAS + 0xfffU + (magnitude >> 13 & 1U)) >> 13;
    ivec special = 0x7c00 | (((ivec)magnitude > 0x7f800000) & 0x200);
    vec bits = choose((ivec)magnitude < (int32_t)DP_F16_TOO_LARGE, (vec)normal, (vec)special);
    bits = choose((ivec)magnitude < (int32_t)DP_F16_SMALLEST_NORMAL, (vec)subnormal, bits);
    return narrowed((uvec)bits | ((uvec)value >> 16 & 0x8000U));
}
#endif

VEC_INLINE vec load_as(const void *data, dp_dtype type, int64_t index, int n) {
    if (type == DP_F32)
        return load((const float *)data + index, n);
    hvec halves = load_halves((const uint16_t *)data + index, n);
    return type == DP_BF16 ? from_bf16(halves) : from_f16(halves);
}

VEC_INLINE void store_as(void *data, dp_dtype type, int64_t index, vec value, int n) {
    if (type == DP_F32) {
        store((float *)data + index, value, n);
        return;
    }
    store_halves((uint16_t *)data + index, type == DP_BF16 ? to_bf16(value) : to_f16(value), n);
}

/* e^x to about 2 units in the last place. It saturates at e^80, keeps NaN, and is exactly 0 below
 * e^-60, so that its results do not breed slow subnormal numbers. */
VEC_INLINE vec vec_exp(vec x) {
    const float to_integer = 0x1.8p23F; /* Adding it leaves the nearest integer in the low bits. */
    x = vec_min(splat(80.0F), x);
    vec shifted = x * 1.44269504F + to_integer;
    vec power = shifted - to_integer;
    vec r = x - power * 0.693359375F + power * 2.12194440e-4F; /* ln 2, in two parts. */
    vec series = splat(1.0F / 720);
    series = series * r + 1.0F / 120;
    series = series * r + 1.0F / 24;
    series = series * r + 1.0F / 6;
    series = series * r + 0.5F;
    series = series * r + 1.0F;
    series = series * r + 1.0F;
#ifdef DP_HAS_AVX512
    return _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(x, splat(-60.0F), _CMP_NLT_UQ), series, power);
#else
    vec two_to_power = (vec)(((uvec)shifted + 127U) << 23);
    return (vec)(~(x < -60.0F) & (ivec)(series * two_to_power));
#endif
}

/* Multiplies the elements at `column`.. by dp_dropout_factor. */
VEC_INLINE vec apply_dropout(vec value, const dp_dropout *dropout, uint64_t row_key,
                             int64_t column) {
    if (!dropout->threshold)
        return value;
    uvec bits = (uvec)lane_numbers() + (uint32_t)column;
    DP_RANDOM32(bits, row_key);
    return value * choose(bits < dropout->threshold, splat(0), splat(dropout->kept_scale));
}

/* Asks for `count` rows of `bytes` each, which the processor would not foresee. */
VEC_INLINE void prefetch_rows(const void *first, int64_t stride_bytes, int64_t count,
                              int64_t bytes) {
    enum { CACHE_LINE = 64 };
    for (int64_t row = 0; row < count; row++) {
        for (int64_t at = 0; at < bytes; at += CACHE_LINE)
            __builtin_prefetch((const char *)first + row * stride_bytes + at, 0, 2);
    }
    __asm__ volatile(""); /* Without this, gcc drops a function that only prefetches. */
}
