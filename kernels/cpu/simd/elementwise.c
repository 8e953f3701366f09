/* Conversion, inspection, GELU, and the bias gradient that shares GELU's backward pass over memory.
 */
#include "kernels/ops/elementwise.h"
#include "kernels/cpu/simd/simd.h"

enum { CHUNK = 4096 }; /* Elements that a thread takes at a time. */

enum { RUN = 512 };

/* The gates of up to RUN elements, in whole vectors. One loop for all of GELU would be a single
 * long chain of dependent instructions, of which the processor could overlap only a few. */
VEC_INLINE void gelu_gates(const void *in, dp_dtype type, int64_t start, int64_t count,
                           float *gates) {
    DP_EACH_VEC(i, n, count, {
        vec x = load_as(in, type, start + i, n);
        store(gates + i, x * (-DP_GELU_A - DP_GELU_B * x * x), LANES);
    });
    for (int64_t i = 0; i < count; i += LANES)
        store(gates + i, vec_exp(load(gates + i, LANES)), LANES);
    for (int64_t i = 0; i < count; i += LANES)
        store(gates + i, 1.0F / (1.0F + load(gates + i, LANES)), LANES);
}

void DP_CPU_KERNEL(convert)(dp_device *device, const dp_map_args *args) {
#pragma omp parallel for
    for (int64_t start = 0; start < args->count; start += CHUNK) {
        const dp_map_args a = *args;
        DP_EACH_VEC(i, n, dp_min(CHUNK, a.count - start), {
            store_as(a.out, a.dtype, start + i, load_as(a.in, DP_F32, start + i, n), n);
        });
    }
}

void DP_CPU_KERNEL(inspect)(dp_device *device, const dp_inspect_args *a) {
    for (int64_t sample = 0; sample < a->samples; sample++) {
        vec zeros = {0}; /* They stay 0 unless a value is infinite or NaN. */
        DP_EACH_VEC(i, n, a->count,
                    { zeros += 0.0F * load_as(a->values, a->dtype, sample * a->count + i, n); });
        if (isnan(lane_sum(zeros)))
            a->flags[sample] = 1;
    }
}

VEC_INLINE void gelu_run(dp_map_args a, dp_dtype type, int64_t start, int64_t count) {
    float gates[RUN];
    gelu_gates(a.in, type, start, count, gates);
    DP_EACH_VEC(i, n, count, {
        vec y = load_as(a.in, type, start + i, n) * load(gates + i, LANES);
        store_as(a.out, type, start + i, y, n);
    });
}

void DP_CPU_KERNEL(gelu)(dp_device *device, const dp_map_args *args) {
#pragma omp parallel for
    for (int64_t start = 0; start < args->count; start += RUN)
        DP_WITH_TYPE(type, args->dtype,
                     gelu_run(*args, type, start, dp_min(RUN, args->count - start)));
}

VEC_INLINE void bias_backward_run(dp_bias_backward_args a, dp_dtype type, int64_t start,
                                  int64_t count, float *sums) {
    float gates[RUN];
    if (a.gelu_input)
        gelu_gates(a.gelu_input, type, start, count, gates);
    DP_EACH_VEC(i, n, count, {
        vec gradient = load_as(a.d_out, type, start + i, n);
        if (a.gelu_input) {
            vec x = load_as(a.gelu_input, type, start + i, n), gate = load(gates + i, LANES);
            gradient *= DP_GELU_SLOPE(x, gate);
            store_as(a.d_out, type, start + i, gradient, n);
        }
        store(sums + i, load(sums + i, n) + gradient, n);
    });
}

static void bias_backward_row(dp_bias_backward_args a, int64_t row, float *sums) {
    for (int64_t column = 0; column < a.width; column += RUN)
        DP_WITH_TYPE(type, a.dtype,
                     bias_backward_run(a, type, row * a.width + column,
                                       dp_min(RUN, a.width - column), sums + column));
}

void DP_CPU_KERNEL(bias_backward)(dp_device *device, const dp_bias_backward_args *args) {
    int64_t parts = dp_column_partials(args->rows);
    float *partials = args->workspace;
#pragma omp parallel for
    for (int64_t part = 0; part < parts; part++) {
        float *sums = partials + part * args->width;
        memset(sums, 0, (size_t)args->width * sizeof(float));
        int64_t end = dp_part_start(args->rows, parts, part + 1);
        for (int64_t row = dp_part_start(args->rows, parts, part); row < end; row++)
            bias_backward_row(*args, row, sums);
    }
    add_partials(partials, parts, args->width, args->d_bias);
}
