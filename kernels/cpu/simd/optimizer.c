/* What sets the weights. These are plain loops over blocks, which the compiler vectorises without
 * fusing multiplies into adds, so replicas on different processors stay equal to the bit. */
#include "kernels/cpu/simd/simd.h"
#include "kernels/ops/update.h"

static void fill(dp_device *device, const dp_fill_args *args) {
#pragma omp parallel for
    for (int64_t i = 0; i < args->count; i += 2) {
        float draws[2];
        dp_random_normal_pair(args->key, (uint64_t)i / 2, draws);
        for (int64_t j = 0; j < dp_min(2, args->count - i); j++)
            args->out[i + j] = args->mean + args->deviation * draws[j];
    }
}

/* By halves, which is the same order for any number of lanes. */
VEC_INLINE float block_squares(const float *values) {
    vec parts[DP_PARAM_BLOCK / LANES];
    for (int64_t i = 0; i < DP_COUNT(parts); i++)
        parts[i] = load(values + i * LANES, LANES) * load(values + i * LANES, LANES);
#pragma GCC unroll 4
    for (int half = DP_COUNT(parts) / 2; half > 0; half /= 2) {
        for (int i = 0; i < half; i++)
            parts[i] += parts[i + half];
    }
    return lane_sum(parts[0]);
}

static void squares(dp_device *device, const dp_squares_args *args) {
    int64_t *bins = args->squares->bins;
#pragma omp parallel for reduction(+ : bins[:DP_SQUARE_BINS])
    for (int64_t at = 0; at < args->count; at += DP_PARAM_BLOCK) {
        float term = block_squares(args->gradients + at);
        bins[dp_square_bin(term)] += dp_square_units(term);
    }
}

static void judge(dp_device *device, const dp_judge_args *args) {
    dp_judge(args);
}

VEC_INLINE void update_block(dp_update_args u, dp_verdict v, int64_t block) {
    int64_t start = block * DP_PARAM_BLOCK, end = start + DP_PARAM_BLOCK;
    float decay = u.decayed[block] ? u.weight_decay : 0;
    if (u.second_moment) {
#pragma omp simd
        for (int64_t i = start; i < end; i++)
            u.weights[i] = dp_adamw_element(&u, &v, u.weights[i], u.gradients[i] * v.factor, decay,
                                            &u.first_moment[i], &u.second_moment[i]);
    } else {
#pragma omp simd
        for (int64_t i = start; i < end; i++)
            u.weights[i] = dp_sgd_element(&u, u.weights[i], u.gradients[i] * v.factor, decay,
                                          &u.first_moment[i]);
    }
    for (int64_t i = start; u.half_weights && i < end; i += LANES)
        store_as(u.half_weights, u.half_type, i, load(u.weights + i, LANES), LANES);
}

static void update(dp_device *device, const dp_update_args *args) {
    if (!args->verdict->applies)
        return;
#pragma omp parallel for
    for (int64_t block = 0; block < args->count / DP_PARAM_BLOCK; block++)
        update_block(*args, *args->verdict, block);
}

void DP_PER_ISA(dp_cpu_install_optimizer)(dp_kernels *kernels) {
    kernels->fill = fill;
    kernels->squares = squares;
    kernels->judge = judge;
    kernels->update = update;
}
