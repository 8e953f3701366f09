/* c (+)= a' b into FP32, with both operands stored a row for each k: the shape of every weight's
 * gradient. oneDNN transposes `a` first and waits for `c` to come from memory, which costs it a
 * quarter to a third of its speed. Here neither operand is transposed, and `c` is prefetched.
 *
 * An element's sum has an order that depends on k alone, so threads do not change it. */
#include <omp.h>

#include "kernels/cpu/simd/simd.h"
#include "kernels/cpu/simd/tile.h"

/* These sizes are in words. A block of `b` stays in the second-level cache, and a strip of `a` in
 * the first. */
enum { MOST_DEPTH = 512, BLOCK_WORDS = 128 << 10 };
enum { PANEL = TILE_COLUMNS, STRIPS_IN_VEC = LANES / TILE_ROWS };

/* Rows first_k.. of both operands, for columns `column`.. of the result. */
typedef struct {
    dp_matmul_args args;
    int64_t first_k, k, depth; /* `depth` is `k` in words. */
    int64_t column, columns;
    float *a_strips, *b_panels;
} block;

VEC_INLINE vec load_words(const block *b, dp_operand from, int64_t word, int64_t column,
                          int64_t end, bool pairs) {
    int n = (int)dp_min(end - column, LANES);
    int64_t k = pairs ? 2 * word : word, at = (b->first_k + k) * from.stride + column;
    if (n <= 0)
        return splat(0);
    if (!pairs)
        return load((const float *)from.data + at, n);
    const uint16_t *even = (const uint16_t *)from.data + at;
    uvec odd = k + 1 < b->k ? widened(load_halves(even + from.stride, n)) : (uvec){0};
    return (vec)(widened(load_halves(even, n)) | odd << 16);
}

/* Packs `b` as [panel][depth][PANEL]. It takes a few rows at a time, so that both its reads and its
 * writes are contiguous runs. */
VEC_INLINE void pack_b(const block *b, bool pairs) {
    enum { ROWS = 4 };
    const block own = *b;
    for (int64_t first = 0; first < own.depth; first += ROWS) {
        for (int64_t i = 0; i < dp_round_up(own.columns, PANEL); i += LANES) {
            float *to = own.b_panels + i / PANEL * own.depth * PANEL + i % PANEL;
            for (int64_t word = first; word < dp_min(first + ROWS, own.depth); word++) {
                vec words = load_words(&own, own.args.b, word, own.column + i, own.args.n, pairs);
                store(to + word * PANEL, words, LANES);
            }
        }
    }
}

/* Packs `a` for PANEL of the result's rows, as [strip][depth][TILE_ROWS]. */
VEC_INLINE void pack_a(const block *b, int64_t row, bool pairs) {
    typedef float strip_row __attribute__((vector_size(4 * TILE_ROWS)));
    const block own = *b;
    for (int64_t word = 0; word < own.depth; word++) {
        for (int64_t i = 0; i < PANEL; i += LANES) {
            vec words = load_words(&own, own.args.a, word, row + i, own.args.m, pairs);
            strip_row parts[STRIPS_IN_VEC];
            memcpy(parts, &words, sizeof parts);
            for (int64_t part = 0; part < STRIPS_IN_VEC; part++)
                memcpy(own.a_strips + (i + part * TILE_ROWS) * own.depth + word * TILE_ROWS,
                       &parts[part], sizeof(strip_row));
        }
    }
}

static void store_edge(const float *whole, float *c, int64_t c_stride, int64_t rows,
                       int64_t columns, bool accumulate) {
    for (int64_t row = 0; row < rows; row++) {
        DP_EACH_VEC(i, n, columns, {
            vec old = accumulate ? load(c + row * c_stride + i, n) : splat(0);
            store(c + row * c_stride + i, load(whole + row * PANEL + i, LANES) + old, n);
        });
    }
}

VEC_INLINE void multiply_tile(const block *b, int64_t row, int64_t column, bool pairs) {
    const int64_t stride = b->args.c.stride, word = sizeof(float);
    int64_t rows = dp_min(b->args.m - row, TILE_ROWS), columns = dp_min(b->columns - column, PANEL);
    float *c = (float *)b->args.c.data + row * stride + b->column + column;
    bool accumulate = b->args.accumulate || b->first_k > 0;
    prefetch_rows(c, stride * word, rows, columns * word);
    tile_operand a = {b->a_strips + row % PANEL * b->depth, 1, TILE_ROWS};
    tile sum = tile_product(a, b->b_panels + column * b->depth, PANEL, b->depth, pairs);
    float whole[TILE_ROWS * PANEL];
    bool is_whole = rows == TILE_ROWS && columns == PANEL;
    tile_store(sum, is_whole ? c : whole, is_whole ? stride : PANEL, is_whole && accumulate);
    if (!is_whole)
        store_edge(whole, c, stride, rows, columns, accumulate);
}

/* Each tile fetches its share of what the next panel of rows will pack. */
VEC_INLINE void multiply_panel(const block *b, int64_t first_row, bool pairs) {
    const dp_matmul_args *args = &b->args;
    int64_t element = dp_dtype_size(args->a.dtype), next = first_row + PANEL;
    int64_t share = dp_ceil_div(b->k, PANEL / TILE_ROWS * dp_ceil_div(b->columns, PANEL)), k = 0;
    for (int64_t row = first_row; row < dp_min(next, args->m); row += TILE_ROWS) {
        for (int64_t column = 0; column < b->columns; column += PANEL, k += share) {
            if (next < args->m && k < b->k)
                prefetch_rows(dp_element(args->a.data, args->a.dtype,
                                         (b->first_k + k) * args->a.stride + next),
                              args->a.stride * element, dp_min(share, b->k - k), PANEL * element);
            multiply_tile(b, row, column, pairs);
        }
    }
}

VEC_INLINE void multiply_block(const block *b, int64_t first_panel, int64_t end_panel, bool pairs) {
    pack_b(b, pairs);
    for (int64_t panel = first_panel; panel < end_panel; panel++) {
        pack_a(b, panel * PANEL, pairs);
        multiply_panel(b, panel * PANEL, pairs);
    }
}

static int64_t even_part(int64_t size, int64_t most, int64_t multiple) {
    return dp_round_up(dp_ceil_div(size, dp_ceil_div(size, most)), multiple);
}

/* The work is the panels of rows in each block of columns, and a thread takes a run of them. */
static void multiply_share(const dp_matmul_args *args, float *scratch, int thread, int threads) {
    int64_t in_word = args->a.dtype == DP_F32 ? 1 : 2;
    int64_t k = even_part(args->k, MOST_DEPTH * in_word, in_word);
    int64_t width = even_part(args->n, BLOCK_WORDS / (k / in_word) / PANEL * PANEL, PANEL);
    int64_t panels = dp_ceil_div(args->m, PANEL), all = panels * dp_ceil_div(args->n, width);
    block b = {*args, .a_strips = scratch, .b_panels = scratch + (int64_t)MOST_DEPTH * PANEL};
    int64_t end = dp_part_start(all, threads, thread + 1);
    for (int64_t at = dp_part_start(all, threads, thread), count = 0; at < end; at += count) {
        count = dp_min(end - at, panels - at % panels);
        b.column = at / panels * width;
        b.columns = dp_min(width, args->n - b.column);
        for (b.first_k = 0; b.first_k < args->k; b.first_k += k) {
            b.k = dp_min(k, args->k - b.first_k);
            b.depth = dp_ceil_div(b.k, in_word);
            if (multiplies_pairs(args->a.dtype))
                multiply_block(&b, at % panels, at % panels + count, true);
            else
                multiply_block(&b, at % panels, at % panels + count, false);
        }
    }
}

bool DP_PER_ISA(dp_cpu_weight_gradient)(dp_cpu_device *cpu, const dp_matmul_args *args) {
    if (LANES < 16) /* With fewer registers it gains nothing. */
        return false;
    if (!args->a.transposed || args->b.transposed || args->c.dtype != DP_F32 || args->bias ||
        (args->a.dtype != DP_F32 && !multiplies_pairs(args->a.dtype)))
        return false;
#pragma omp parallel num_threads(cpu->base.info.target.threads)
    multiply_share(args, dp_cpu_thread_tiles(cpu, omp_get_thread_num()), omp_get_thread_num(),
                   omp_get_num_threads());
    return true;
}
