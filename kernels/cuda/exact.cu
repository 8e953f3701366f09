/* Fixed-point gradients and checksums. */
#include "kernels/cuda/pack.cuh"

enum { RUN = 4 }; /* 16 bytes of floats. */
typedef stored_pack<int64_t, RUN> fixed_pack;

static __global__ void to_fixed_kernel(dp_fixed_args a) {
    fixed_pack *sums = (fixed_pack *)a.sums;
    uint32_t overflowed = 0;
    float unscale = 1.0F / *a.loss_scale;
    DP_FOR_GRID (item, a.count / RUN, 1) {
        pack<RUN> gradient = load<float, RUN>(a.gradients, item * RUN);
        fixed_pack sum = {};
        if (a.accumulate)
            sum = sums[item];
        for (int i = 0; i < RUN; i++) {
            overflowed |= dp_overflow_mask(gradient.at[i] * unscale, a.limit);
            sum.at[i] += dp_to_fixed(gradient.at[i] * unscale, a.limit);
        }
        sums[item] = sum;
    }
    const unsigned long long one = 0x3ff0000000000000ULL; /* These are the bits of the double 1. */
    if (overflowed)
        atomicExch((unsigned long long *)a.overflow, one);
}

static __global__ void from_fixed_kernel(dp_fixed_args a) {
    DP_FOR_GRID (item, a.count / RUN, 1) {
        fixed_pack sum = ((const fixed_pack *)a.sums)[item];
        pack<RUN> gradient;
        for (int i = 0; i < RUN; i++)
            gradient.at[i] = dp_from_fixed(sum.at[i]);
        store<float, RUN>(a.gradients, item * RUN, gradient);
    }
}

static __global__ void checksum_parts_kernel(dp_checksum_args a) {
    DP_SHARED(uint64_t, shared, BLOCK_WARPS);
    uint64_t total = 0;
    DP_FOR_GRID (item, a.count / RUN, 1) {
        pack<RUN> value = load<float, RUN>(a.values, item * RUN);
        total += dp_checksum_run(value.at, RUN, item * RUN);
    }
    total = block_sum(total, shared);
    if (threadIdx.x == 0)
        ((uint64_t *)a.workspace)[blockIdx.x] = total;
}

static __global__ void checksum_total_kernel(dp_checksum_args a, int64_t partials) {
    DP_SHARED(uint64_t, shared, BLOCK_WARPS);
    uint64_t total = 0;
    DP_FOR_GRID (i, partials, 1)
        total += ((const uint64_t *)a.workspace)[i];
    total = block_sum(total, shared);
    if (threadIdx.x == 0)
        *a.checksum = total;
}

void dp_cuda_to_fixed(dp_device *device, const dp_fixed_args *args) {
    dp_launch(device, "to_fixed", to_fixed_kernel, grid_for(device, args->count / RUN), BLOCK,
              *args);
}

void dp_cuda_from_fixed(dp_device *device, const dp_fixed_args *args) {
    dp_launch(device, "from_fixed", from_fixed_kernel, grid_for(device, args->count / RUN), BLOCK,
              *args);
}

void dp_cuda_checksum(dp_device *device, const dp_checksum_args *args) {
    int64_t partials = dp_min(dp_ceil_div(args->count / RUN, 4 * (int64_t)BLOCK), DP_NORM_PARTIALS);
    dp_launch(device, "checksum_parts", checksum_parts_kernel, (unsigned)partials, BLOCK, *args);
    dp_launch(device, "checksum_total", checksum_total_kernel, 1, BLOCK, *args, partials);
}
