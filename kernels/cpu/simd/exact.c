/* Fixed-point gradients and checksums, as plain loops that the compiler vectorises. */
#include "kernels/cpu/simd/simd.h"

/* Returns a mask that is not 0 if any gradient overflowed. */
VEC_INLINE uint32_t block_to_fixed(const float *gradients, int64_t *sums, float unscale,
                                   float limit, bool accumulate) {
    uint32_t overflowed = 0;
#pragma omp simd reduction(| : overflowed)
    for (int i = 0; i < DP_PARAM_BLOCK; i++) {
        overflowed |= dp_overflow_mask(gradients[i] * unscale, limit);
        sums[i] = (accumulate ? sums[i] : 0) + dp_to_fixed(gradients[i] * unscale, limit);
    }
    return overflowed;
}

void DP_CPU_KERNEL(to_fixed)(dp_device *device, const dp_fixed_args *args) {
    const dp_fixed_args a = *args;
    const float unscale = 1.0F / *a.loss_scale;
    uint32_t overflowed = 0;
#pragma omp parallel for firstprivate(a) reduction(| : overflowed)
    for (int64_t at = 0; at < a.count; at += DP_PARAM_BLOCK) {
        overflowed |= a.accumulate
                          ? block_to_fixed(a.gradients + at, a.sums + at, unscale, a.limit, true)
                          : block_to_fixed(a.gradients + at, a.sums + at, unscale, a.limit, false);
    }
    if (overflowed)
        *a.overflow = 1;
}

void DP_CPU_KERNEL(from_fixed)(dp_device *device, const dp_fixed_args *args) {
    float *gradients = args->gradients;
    const int64_t *sums = args->sums;

#pragma omp parallel for simd
    for (int64_t i = 0; i < args->count; i++)
        gradients[i] = dp_from_fixed(sums[i]);
}

void DP_CPU_KERNEL(checksum)(dp_device *device, const dp_checksum_args *args) {
    const int64_t run = 1024;
    uint64_t total = 0;
#pragma omp parallel for reduction(+ : total)
    for (int64_t at = 0; at < args->count; at += run)
        total += dp_checksum_run(args->values + at, (uint32_t)dp_min(run, args->count - at), at);
    *args->checksum = total;
}
