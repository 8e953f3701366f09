#include "kernels/cpu/simd/simd.h"

VEC_INLINE vec sigmoid(vec x) {
    return 1.0F / (1.0F + vec_exp(-x));
}

VEC_INLINE void forward_row(dp_swiglu_args a, dp_dtype type, int64_t row) {
    int64_t gates = 2 * row * a.width, ups = gates + a.width;
    DP_EACH_VEC(i, n, a.width, {
        vec gate = load_as(a.in, type, gates + i, n), up = load_as(a.in, type, ups + i, n);
        store_as(a.out, type, row * a.width + i, gate * sigmoid(gate) * up, n);
    });
}

VEC_INLINE void backward_row(dp_swiglu_args a, dp_dtype type, int64_t row) {
    int64_t gates = 2 * row * a.width, ups = gates + a.width;
    DP_EACH_VEC(i, n, a.width, {
        vec gate = load_as(a.in, type, gates + i, n), up = load_as(a.in, type, ups + i, n);
        vec open = sigmoid(gate), passed = load_as(a.out, type, row * a.width + i, n) * open;
        store_as(a.in, type, gates + i, passed * up * (1.0F + gate * (1.0F - open)), n);
        store_as(a.in, type, ups + i, passed * gate, n);
    });
}

void DP_CPU_KERNEL(swiglu)(dp_device *device, const dp_swiglu_args *args) {
#pragma omp parallel for
    for (int64_t row = 0; row < args->rows; row++)
        DP_WITH_TYPE(type, args->dtype, forward_row(*args, type, row));
}

void DP_CPU_KERNEL(swiglu_backward)(dp_device *device, const dp_swiglu_args *args) {
#pragma omp parallel for
    for (int64_t row = 0; row < args->rows; row++)
        DP_WITH_TYPE(type, args->dtype, backward_row(*args, type, row));
}
