#include "kernels/cpu/simd/simd.h"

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

VEC_INLINE float highest_of(const void *logits, dp_dtype type, int64_t count) {
    vec highest = splat(-INFINITY);
    DP_EACH_VEC(i, n, count, {
        highest = vec_max(highest, first_lanes(load_as(logits, type, i, n), n, -INFINITY));
    });
    return lane_max(highest);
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
    float shift = highest_of(logits, type, a.classes);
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

void DP_CPU_KERNEL(cross_entropy)(dp_device *device, const dp_cross_entropy_args *args) {
#pragma omp parallel for
    for (int64_t row = 0; row < args->rows; row++)
        DP_WITH_TYPE(type, args->dtype, cross_entropy_row(*args, type, row));
}

static float gradient_weight(const dp_row_loss_args *a) {
    return a->d_scores ? a->batch->loss_weight * *a->loss_scale : 0;
}

static void classify_row(dp_row_loss_args a, int64_t row) {
    const void *scores = dp_element(a.scores, a.dtype, row * a.width);
    int32_t target = a.classes[row];
    float shift = highest_of(scores, a.dtype, a.width), weight = gradient_weight(&a);
    float total = (float)sum_of_exponentials(scores, a.dtype, a.width, shift);
    float right = load_as(scores, a.dtype, target, 1)[0] - shift,
          spread = a.smoothing / (float)a.width;
    vec all = {0}, ties_before = {0};
    DP_EACH_VEC(i, n, a.width, {
        ivec column = lane_numbers() + (int32_t)i;
        vec x = load_as(scores, a.dtype, i, n) - shift;
        all += first_lanes(x, n, 0);
        ties_before += choose((column < target) & (x == 0), splat(1), splat(0));
        vec wanted = choose(column == target, splat(1 - a.smoothing), splat(0)) + spread;
        if (a.d_scores)
            store_as(a.d_scores, a.dtype, row * a.width + i, (vec_exp(x) / total - wanted) * weight,
                     n);
    });
    a.losses[row] =
        logf(total) - (1 - a.smoothing) * right - (spread > 0 ? spread * lane_sum(all) : 0);
    a.metrics[row] = right == 0 && lane_sum(ties_before) == 0 && !isnan(total) ? 1.0F : 0.0F;
}

static void regress_row(dp_row_loss_args a, int64_t row) {
    float weight = 2 * gradient_weight(&a) / (float)a.width;
    vec squares = {0}, in_units = {0};
    DP_EACH_VEC(i, n, a.width, {
        int64_t at = row * a.width + i;
        vec error = load_as(a.scores, a.dtype, at, n) - load(a.values + at, n);
        vec scaled = error * load(a.units + i, n);
        squares += error * error;
        in_units += scaled * scaled;
        if (a.d_scores)
            store_as(a.d_scores, a.dtype, at, error * weight, n);
    });
    a.losses[row] = lane_sum(squares) / (float)a.width;
    a.metrics[row] = lane_sum(in_units) / (float)a.width;
}

void DP_CPU_KERNEL(row_loss)(dp_device *device, const dp_row_loss_args *args) {
#pragma omp parallel for
    for (int64_t row = 0; row < args->rows; row++)
        (args->classes ? classify_row : regress_row)(*args, row);
}

void DP_CPU_KERNEL(sum)(dp_device *device, const dp_sum_args *args) {
    double total = 0;
    for (int64_t i = 0; i < args->count; i++)
        total += args->values[i];
    *args->total += dp_sum_term(total, args->on_grid);
}
