/* What the two directions of flash attention share. Scores are kept in units of log 2. Shared
 * memory has two stages of two tiles each: one is computed on while the other is filled. */
#pragma once

#include "kernels/cuda/tiles.cuh"
#include "kernels/ops/workspace.h"

/* A block takes ROWS rows of one head. Blocks of one head are neighbours, and meet in the cache. */
struct block_place {
    int64_t sample, head;
    int first;
};

static inline unsigned blocks_for(const dp_attention_shape &s, int64_t heads, int rows) {
    return (unsigned)(s.samples * heads * dp_ceil_div(s.length, rows));
}

/* Those with the most work come first: the last queries, or the first keys. */
template <int ROWS>
TILE_INLINE block_place find_place(const dp_attention_shape &s, int64_t heads, bool last_first) {
    unsigned blocks = (unsigned)dp_ceil_div(s.length, ROWS), pair = blockIdx.x / blocks,
             block = blockIdx.x % blocks;
    return {pair / (unsigned)heads, pair % (unsigned)heads,
            (int)(last_first ? blocks - 1 - block : block) * ROWS};
}

TILE_INLINE head_rows qkv_rows(const dp_attention_shape &s, const void *qkv, int64_t sample,
                               int part, int64_t head) {
    int64_t width = dp_qkv_width(&s);
    return {(uint16_t *)qkv + sample * s.length * width + dp_qkv_column(&s, part, head), (int)width,
            (int)s.length, (int)s.head_size};
}

TILE_INLINE head_rows out_rows(const dp_attention_shape &s, const void *out, int64_t sample,
                               int64_t head) {
    int64_t width = s.heads * s.head_size;
    return {(uint16_t *)out + sample * s.length * width + head * s.head_size, (int)width,
            (int)s.length, (int)s.head_size};
}

template <int D>
TILE_INLINE char *tile_at(char *shared, int turn, int tile) {
    return shared + (turn % 2 * 2 + tile) * tile_bytes<D>();
}

template <int D>
TILE_INLINE void fetch_tiles(char *shared, int turn, const head_rows &a, const head_rows &b,
                             int first) {
    fetch_rows<D, TILE>(tile_at<D>(shared, turn, 0), a, first);
    fetch_rows<D, TILE>(tile_at<D>(shared, turn, 1), b, first);
}

/* Hides the keys that come after a query. `lead` is the run's first query less the first key. */
template <int N>
TILE_INLINE void mask_later_keys(sums<N> &scores, int lead) {
    if (lead < N - 1)
        each_sum(scores, [&](float &x, int group, int i) {
            x = column_of(group, i) > lead + row_of(i) ? -INFINITY : x;
        });
}

static inline int padded_head_size(const dp_attention_shape &s) {
    return s.head_size <= 64 ? 64 : 128;
}

static inline float score_scale(const dp_attention_shape &s) {
    return 1.0F / sqrtf((float)s.head_size);
}

#define FOR_FLASH(kernel, s)                                                                       \
    ((s).dtype == DP_BF16 ? (padded_head_size(s) == 64 ? &kernel<bf16, 64> : &kernel<bf16, 128>)   \
                          : (padded_head_size(s) == 64 ? &kernel<f16, 64> : &kernel<f16, 128>))

/* `extra` bytes of shared memory follow the tiles. */
static inline void launch_flash(dp_device *device, const char *name,
                                void (*kernel)(dp_attention_args, float), unsigned blocks,
                                size_t extra, const dp_attention_args &args) {
    size_t bytes = size_t{4} * TILE * 2 * (size_t)padded_head_size(args.shape) + extra;
    dp_cuda_prepare_kernel(device, (const void *)kernel, bytes, 80);
    dp_launch_sharing(device, name, kernel, blocks, TILE_THREADS, bytes, args,
                      score_scale(args.shape));
}
