/* Attention for generating text. A block takes one query. */
#include "kernels/cuda/pack.cuh"

static __host__ __device__ inline int64_t cache_stride(const dp_attention_shape &s) {
    return 2 * s.kv_heads * s.head_size;
}

template <typename T>
static __global__ void append_kernel(dp_cached_attention_args a) {
    int64_t stride = cache_stride(a.shape);
    DP_FOR_GRID (item, a.shape.length * stride, 1) {
        int64_t from = (item / stride + 1) * dp_qkv_width(&a.shape) - stride + item % stride;
        ((T *)a.cache)[a.past * stride + item] = ((const T *)a.qkv)[from];
    }
}

template <typename T>
static __device__ inline float dot(const T *a, const T *b, int64_t count) {
    float total = 0;
    for (int64_t i = 0; i < count; i++)
        total += (float)a[i] * (float)b[i];
    return total;
}

template <typename T>
static __global__ void attend_kernel(dp_cached_attention_args a) {
    DP_SHARED(float, maxima, BLOCK_WARPS);
    DP_SHARED(float, totals, BLOCK_WARPS);
    const dp_attention_shape &s = a.shape;
    int64_t row = blockIdx.x / s.heads, head = blockIdx.x % s.heads;
    dp_position_range seen = dp_keys_of(&a.spec, (int)(a.past + s.length), (int)(a.past + row));
    int64_t stride = cache_stride(s), count = seen.last + 1 - seen.first;
    const T *query = (const T *)a.qkv + row * dp_qkv_width(&s) + head * s.head_size;
    const T *keys = (const T *)a.cache + seen.first * stride +
                    (dp_qkv_column(&s, DP_KEY, head) - s.heads * s.head_size);
    float *scores = a.scores + blockIdx.x * (a.past + s.length);
    float highest = -INFINITY, total = 0;
    for (int64_t key = threadIdx.x; key < count; key += blockDim.x) {
        scores[key] = a.spec.scale * dot(query, keys + key * stride, s.head_size);
        highest = fmaxf(highest, scores[key]);
    }
    highest = block_max(highest, maxima);
    for (int64_t key = threadIdx.x; key < count; key += blockDim.x) {
        scores[key] = expf(scores[key] - highest);
        total += scores[key];
    }
    total = block_sum(total, totals); /* Its barrier also shows each thread the others' scores. */
    for (int64_t column = threadIdx.x; column < s.head_size; column += blockDim.x) {
        float mixed = 0;
        for (int64_t key = 0; key < count; key++)
            mixed += scores[key] * (float)keys[key * stride + stride / 2 + column];
        ((T *)a.out)[blockIdx.x * s.head_size + column] = (T)(mixed / total);
    }
}

void dp_cuda_cached_attention(dp_device *device, const dp_cached_attention_args *args) {
    const dp_attention_shape &s = args->shape;
    int64_t threads = dp_min(dp_round_up(dp_max(args->past + s.length, s.head_size), WARP), BLOCK);
    dp_launch(device, "append_to_cache", FOR_TYPE(append_kernel, s.dtype),
              grid_for(device, s.length * cache_stride(s)), BLOCK, *args);
    dp_launch(device, "cached_attention", FOR_TYPE(attend_kernel, s.dtype),
              (unsigned)(s.length * s.heads), (unsigned)threads, *args);
}
