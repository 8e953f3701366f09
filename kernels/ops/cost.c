#include "kernels/ops/cost.h"

#define SIZE(type) dp_dtype_size(type)

enum { FLOAT = sizeof(float) };

/* `bytes` for each of rows x width elements. */
static dp_cost streaming(int64_t rows, int64_t width, int64_t bytes) {
    return (dp_cost){0, (double)(rows * dp_max(width, 1) * bytes), {rows, width}};
}

/* Each product covers the half of the scores that the mask leaves. */
static dp_cost attending(const dp_attention_shape *s, int products, int passes) {
    int64_t rows = s->samples * s->length, out = s->heads * s->head_size;
    return (dp_cost){(double)(products * rows * out) * (double)s->length,
                     (double)(passes * rows * (dp_qkv_width(s) + out) * SIZE(s->dtype)),
                     {s->samples, s->length, s->heads, s->head_size}};
}

dp_cost dp_cost_of_matmul(const dp_matmul_args *a) {
    int64_t operands = (a->m + a->n) * a->k * SIZE(a->dtype),
            result = a->m * a->n * SIZE(a->c_dtype);
    return (dp_cost){2 * (double)(a->m * a->n) * (double)a->k,
                     (double)(operands + (a->accumulate ? 2 : 1) * result),
                     {a->m, a->n, a->k}};
}

dp_cost dp_cost_of_convert(const dp_map_args *a) {
    return streaming(a->count, 0, FLOAT + SIZE(a->dtype));
}

dp_cost dp_cost_of_gelu(const dp_map_args *a) {
    return streaming(a->count, 0, 2 * SIZE(a->dtype));
}

dp_cost dp_cost_of_bias_backward(const dp_bias_backward_args *a) {
    return streaming(a->rows, a->width, (a->gelu_input ? 3 : 1) * SIZE(a->dtype));
}

dp_cost dp_cost_of_swiglu(const dp_swiglu_args *a) {
    return streaming(a->rows, a->width, 3 * SIZE(a->dtype));
}

dp_cost dp_cost_of_swiglu_backward(const dp_swiglu_args *a) {
    return streaming(a->rows, a->width, 5 * SIZE(a->dtype));
}

dp_cost dp_cost_of_embedding(const dp_embedding_args *a) {
    return streaming(a->samples * a->length, a->width, FLOAT + FLOAT);
}

/* As if no token came twice. */
dp_cost dp_cost_of_embedding_backward(const dp_embedding_backward_args *a) {
    return streaming(a->samples * a->length, a->width, FLOAT + FLOAT + FLOAT);
}

dp_cost dp_cost_of_add_norm(const dp_add_norm_args *a) {
    bool writes_sum = a->branch || a->sum != a->stream;
    return streaming(a->samples * a->length, a->width,
                     FLOAT + (writes_sum ? FLOAT : 0) + (a->branch ? 2 : 1) * SIZE(a->dtype));
}

dp_cost dp_cost_of_add_norm_backward(const dp_add_norm_backward_args *a) {
    return streaming(a->samples * a->length, a->width,
                     FLOAT + FLOAT + (a->d_sum ? FLOAT : 0) +
                         (a->d_branch ? 2 : 1) * SIZE(a->dtype));
}

static int64_t turned_width(const dp_attention_shape *s) {
    return (s->heads + s->kv_heads) * s->head_size;
}

dp_cost dp_cost_of_rotary(const dp_rotary_args *a) {
    return streaming(a->shape.samples * a->shape.length,
                     a->in == a->out ? turned_width(&a->shape) : dp_qkv_width(&a->shape),
                     2 * SIZE(a->shape.dtype));
}

dp_cost dp_cost_of_rotary_backward(const dp_rotary_args *a) {
    return streaming(a->shape.samples * a->shape.length, turned_width(&a->shape),
                     (a->gains[0] ? 3 : 2) * SIZE(a->shape.dtype));
}

dp_cost dp_cost_of_attention(const dp_attention_args *a) {
    return attending(&a->shape, 2, 1);
}

dp_cost dp_cost_of_attention_backward(const dp_attention_args *a) {
    return attending(&a->shape, 5, 2);
}

dp_cost dp_cost_of_cross_entropy(const dp_cross_entropy_args *a) {
    return streaming(a->rows, a->stride, (a->batch ? 2 : 1) * SIZE(a->dtype));
}

dp_cost dp_cost_of_sum(const dp_sum_args *a) {
    return streaming(a->count, 0, FLOAT);
}

dp_cost dp_cost_of_squares(const dp_squares_args *a) {
    return streaming(a->count, 0, FLOAT);
}

dp_cost dp_cost_of_update(const dp_update_args *a) {
    return streaming(a->count, 0, (a->second_moment ? 7 : 5) * FLOAT + (a->half_weights ? 2 : 0));
}

dp_cost dp_cost_of_to_fixed(const dp_fixed_args *a) {
    return streaming(a->count, 0, FLOAT + (a->accumulate ? 2 : 1) * SIZE(DP_I64));
}

dp_cost dp_cost_of_from_fixed(const dp_fixed_args *a) {
    return streaming(a->count, 0, FLOAT + SIZE(DP_I64));
}

dp_cost dp_cost_of_checksum(const dp_checksum_args *a) {
    return streaming(a->count, 0, FLOAT);
}
