/* Attention for generating text, one query at a time. */
#include "kernels/cpu/simd/simd.h"

static float dot(dp_dtype type, const void *a, const void *b, int64_t count) {
    vec total = {0};
    DP_EACH_VEC(i, n, count, { total += load_as(a, type, i, n) * load_as(b, type, i, n); });
    return lane_sum(total);
}

/* Leaves e^(score - highest) in place, and returns their sum. */
static float exponentiate(float *scores, int64_t count) {
    vec highest = splat(-INFINITY), total = {0};
    DP_EACH_VEC(i, n, count,
                { highest = vec_max(highest, first_lanes(load(scores + i, n), n, -INFINITY)); });
    float shift = lane_max(highest);
    DP_EACH_VEC(i, n, count, {
        vec e = first_lanes(vec_exp(load(scores + i, n) - shift), n, 0);
        store(scores + i, e, n);
        total += e;
    });
    return lane_sum(total);
}

static void attend(const dp_cached_attention_args *a, int64_t row, int64_t head) {
    const dp_attention_shape s = a->shape;
    int64_t stride = 2 * s.kv_heads * s.head_size;
    dp_position_range seen =
        dp_keys_of(&a->spec, (int32_t)(a->past + s.length), (int32_t)(a->past + row));
    int64_t keys = seen.last + 1 - seen.first;
    const void *cache = dp_element(a->cache, s.dtype, seen.first * stride);
    int64_t key_at = dp_qkv_column(&s, DP_KEY, head) - s.heads * s.head_size;
    const void *query = dp_element(a->qkv, s.dtype, row * dp_qkv_width(&s) + head * s.head_size);
    float *scores = a->scores + (row * s.heads + head) * (a->past + s.length);
    for (int64_t key = 0; key < keys; key++)
        scores[key] =
            a->spec.scale *
            dot(s.dtype, query, dp_element(cache, s.dtype, key * stride + key_at), s.head_size);
    float total = exponentiate(scores, keys);
    DP_EACH_VEC(i, n, s.head_size, {
        vec mixed = {0};
        for (int64_t key = 0; key < keys; key++)
            mixed +=
                scores[key] * load_as(cache, s.dtype, key * stride + stride / 2 + key_at + i, n);
        store_as(a->out, s.dtype, (row * s.heads + head) * s.head_size + i, mixed / total, n);
    });
}

void DP_CPU_KERNEL(cached_attention)(dp_device *device, const dp_cached_attention_args *a) {
    const dp_attention_shape *s = &a->shape;
    int64_t stride = 2 * s->kv_heads * s->head_size;
    for (int64_t row = 0; row < s->length; row++)
        memcpy(dp_element(a->cache, s->dtype, (a->past + row) * stride),
               dp_element(a->qkv, s->dtype, (row + 1) * dp_qkv_width(s) - stride),
               (size_t)(stride * dp_dtype_size(s->dtype)));
#pragma omp parallel for
    for (int64_t i = 0; i < s->length * s->heads; i++)
        attend(a, i / s->heads, i % s->heads);
}
