/* Constants and conversions that the kernels share. */
#pragma once

#include "kernels/cuda/launch.cuh"

static constexpr float LOG2_E = 1.4426950409F, LN_2 = 0.6931471806F;

/* Two 16-bit values in a register, the first in its low half. One instruction rounds both. */
static __device__ __forceinline__ uint32_t two_halves(bf16, float low, float high) {
    __nv_bfloat162_raw two = __floats2bfloat162_rn(low, high);
    return two.x | (uint32_t)two.y << 16;
}

static __device__ __forceinline__ uint32_t two_halves(f16, float low, float high) {
    __half2_raw two = __floats2half2_rn(low, high);
    return two.x | (uint32_t)two.y << 16;
}

static __device__ __forceinline__ float2 two_floats(bf16, uint32_t two) {
    return {dp_float_from_bits(two << 16), dp_float_from_bits(two & 0xffff0000U)};
}

static __device__ __forceinline__ float2 two_floats(f16, uint32_t two) {
    __half2_raw halves;
    halves.x = (uint16_t)two;
    halves.y = (uint16_t)(two >> 16);
    return __half22float2(halves);
}
