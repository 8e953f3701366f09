#include "kernels/cpu/simd/simd.h"
#include "kernels/exact.h"

/* A vocabulary's worth of terms is too many for one running FP32 sum a lane. */
VEC_INLINE double sum_of_exponentials(const void *logits, dp_dtype type, int64_t count,
                                      float shift) {
    enum { RUN = 2048 };
    double total = 0;
    for (int64_t start = 0; start < count; start += RUN) {
        vec run = {0};
        DP_EACH_VEC(i, n, dp_min(RUN, count - start), {
            run += first_lanes(vec_exp(load_as(logits, type, start + i, n) - shift), n, 0);
        });
        total += lane_sum(run);
    }
    return total;
}

VEC_INLINE void cross_entropy_row(dp_cross_entropy_args a, dp_dtype type, int64_t row) {
    void *logits = dp_element(a.logits, type, row * a.stride);
    int32_t target = a.targets[row];
    int64_t unused = target < 0 ? 0 : a.classes;
    if (a.batch)
        memset(dp_element(logits, type, unused), 0,
               (size_t)((a.stride - unused) * dp_dtype_size(type)));
    if (target < 0) {
        a.losses[row] = 0;
        return;
    }
    vec highest = splat(-INFINITY);
    DP_EACH_VEC(i, n, a.classes, {
        highest = vec_max(highest, first_lanes(load_as(logits, type, i, n), n, -INFINITY));
    });
    float shift = lane_max(highest);
    float total = (float)sum_of_exponentials(logits, type, a.classes, shift);
    a.losses[row] = logf(total) - (load_as(logits, type, target, 1)[0] - shift);
    if (!a.batch)
        return;
    float weight = a.batch->loss_weight * *a.loss_scale, scale = weight / total;
    vec at_target = vec_exp(load_as(logits, type, target, 1) - shift) * scale - weight;
    DP_EACH_VEC(i, n, a.classes, {
        store_as(logits, type, i, vec_exp(load_as(logits, type, i, n) - shift) * scale, n);
    });
    store_as(logits, type, target, at_target, 1);
}

static void cross_entropy(dp_device *device, const dp_cross_entropy_args *args) {
#pragma omp parallel for
    for (int64_t row = 0; row < args->rows; row++)
        DP_WITH_TYPE(type, args->dtype, cross_entropy_row(*args, type, row));
}

static void sum(dp_device *device, const dp_sum_args *args) {
    double total = 0;
    for (int64_t i = 0; i < args->count; i++)
        total += args->values[i];
    *args->total += dp_sum_term(total, args->on_grid);
}

void DP_PER_ISA(dp_cpu_install_loss)(dp_kernels *kernels) {
    kernels->cross_entropy = cross_entropy;
    kernels->sum = sum;
}
