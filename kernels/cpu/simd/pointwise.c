#include "kernels/cpu/simd/simd.h"
#include "kernels/ops/elementwise.h"

VEC_INLINE vec load_typed(dp_typed tensor, int64_t index, int n) {
    typedef uint8_t bytes __attribute__((vector_size(LANES)));
    if (tensor.dtype != DP_U8)
        return load_as(tensor.data, tensor.dtype, index, n);
    bytes raw = {0};
    memcpy(&raw, (const uint8_t *)tensor.data + index, (size_t)n);
    return __builtin_convertvector((ivec)widened(__builtin_convertvector(raw, hvec)), vec) / 255.0F;
}

VEC_INLINE vec sigmoid(vec x) {
    return 1.0F / (1.0F + vec_exp(-x));
}

/* Near 0, the form with a sigmoid would lose its digits. */
VEC_INLINE vec vec_tanh(vec x) {
    vec square = x * x;
    vec series = x + x * square * (-1.0F / 3 + square * (2.0F / 15 + square * (-17.0F / 315)));
    return choose(square < 0x1p-5F, series, 2.0F * sigmoid(2.0F * x) - 1.0F);
}

VEC_INLINE vec gelu_gate(vec x) {
    return sigmoid(x * (DP_GELU_A + DP_GELU_B * x * x));
}

VEC_INLINE vec value_of(dp_nonlinearity nonlinearity, vec x) {
    switch (nonlinearity) {
    case DP_NONLINEARITY_RELU: return vec_max(splat(0), x);
    case DP_NONLINEARITY_GELU: return x * gelu_gate(x);
    case DP_NONLINEARITY_TANH: return vec_tanh(x);
    case DP_NONLINEARITY_SILU: return x * sigmoid(x);
    default: return x;
    }
}

VEC_INLINE vec slope_of(dp_nonlinearity nonlinearity, vec x) {
    if (nonlinearity == DP_NONLINEARITY_NONE || nonlinearity == DP_NONLINEARITY_RELU)
        return nonlinearity == DP_NONLINEARITY_NONE ? splat(1) : choose(x > 0, splat(1), splat(0));
    vec gate = nonlinearity == DP_NONLINEARITY_GELU
                   ? gelu_gate(x)
                   : sigmoid(nonlinearity == DP_NONLINEARITY_TANH ? 2 * x : x);
    if (nonlinearity == DP_NONLINEARITY_GELU)
        return DP_GELU_SLOPE(x, gate);
    return nonlinearity == DP_NONLINEARITY_TANH ? 4.0F * gate * (1.0F - gate)
                                                : gate + x * gate * (1.0F - gate);
}

static void pointwise_row(dp_pointwise_args a, int64_t row) {
    uint64_t key = dp_dropout_row_key(&a.dropout, row / a.length, row % a.length);
    DP_EACH_VEC(column, n, a.width, {
        int64_t i = row * a.width + column;
        vec x = load_typed(a.in, i, n);
        x = a.at.data ? x * slope_of(a.nonlinearity, load_typed(a.at, i, n))
                      : value_of(a.nonlinearity, x);
        x = apply_dropout(x, &a.dropout, key, column);
        store_as(a.out.data, a.out.dtype, i, a.addend.data ? x + load_typed(a.addend, i, n) : x, n);
    });
}

void DP_CPU_KERNEL(pointwise)(dp_device *device, const dp_pointwise_args *args) {
#pragma omp parallel for
    for (int64_t row = 0; row < args->samples * args->length; row++)
        pointwise_row(*args, row);
}
