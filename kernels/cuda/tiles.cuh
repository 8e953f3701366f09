/* Tensor-core products for attention. A warp keeps runs of 16 rows in registers, and the block
 * streams tiles of 64 rows past them through shared memory. D is the padded head size.
 *
 * In a 16 x 8 result, a lane holds columns 2t and 2t + 1 of rows g and g + 8, where g is lane / 4
 * and t is lane % 4. */
#pragma once

#include "kernels/cuda/numbers.cuh"
#include "kernels/cuda/threads.cuh"

#define TILE_INLINE static __device__ __forceinline__

enum { TILE = 64, TILE_THREADS = 128, TILE_WARPS = TILE_THREADS / WARP, RUN = 16 };

/* 16 rows as a product's left operand. */
template <int COLUMNS>
struct operand {
    uint32_t at[COLUMNS / 16][4];
};

/* 16 rows of a result. Element i of a group of eight columns is in row_of(i) and column_of(i). */
template <int COLUMNS>
struct sums {
    float at[COLUMNS / 8][4];
};

TILE_INLINE int row_of(int i) {
    return lane() / 4 + 8 * (i / 2);
}

TILE_INLINE int column_of(int group, int i) {
    return 8 * group + 2 * (lane() % 4) + i % 2;
}

/* These two reduce over the four lanes that share a row. */
TILE_INLINE float row_sum(float x) {
    x += __shfl_xor_sync(0xffffffffU, x, 1);
    return x + __shfl_xor_sync(0xffffffffU, x, 2);
}

TILE_INLINE float row_max(float x) {
    x = fmaxf(x, __shfl_xor_sync(0xffffffffU, x, 1));
    return fmaxf(x, __shfl_xor_sync(0xffffffffU, x, 2));
}

/* One head of one sample, in device memory. Rows from `length` and columns from `size` read as 0.
 */
struct head_rows {
    uint16_t *data;
    int stride, length, size;
};

// Offsets within a tile are small, and wider ones would cost registers.
// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result)

/* Where a tile keeps a row's chunk of eight elements. Any eight rows have each chunk in other
 * banks. */
template <int D>
TILE_INLINE char *chunk_at(char *tile, int row, int chunk) {
    return tile + (row * (D / 8) + (chunk ^ (row % 8))) * 16;
}

template <int D>
static constexpr __host__ __device__ int tile_bytes() {
    return TILE * D * 2;
}

/* The whole block starts copying ROWS rows. */
template <int D, int ROWS>
TILE_INLINE void fetch_rows(char *tile, const head_rows &from, int first) {
    const int chunk = (int)(threadIdx.x % (D / 8)), own = (int)(threadIdx.x / (D / 8));
    const uint16_t *source = from.data + (int64_t)(first + own) * from.stride + 8 * chunk;
    DP_KEEP_ROLLED /* Unrolled, its addresses would take registers that the sums need. */
    for (int down = 0; down < ROWS; down += TILE_THREADS / (D / 8)) {
        bool exists = first + own + down < from.length && 8 * chunk < from.size;
        dp_copy_async(chunk_at<D>(tile, own, chunk) + down * D * 2,
                      exists ? source + down * from.stride : from.data, exists);
    }
}

TILE_INLINE void await_tiles() {
    dp_await_copies();
    __syncthreads();
}

template <int D>
TILE_INLINE operand<D> take_operand(char *tile, int first) {
    operand<D> rows;
    DP_UNROLL
    for (int k = 0; k < D / 16; k++)
        dp_ldmatrix<false>(rows.at[k],
                           chunk_at<D>(tile, lane() % 16, 2 * k + lane() / 16) + first * D * 2);
    return rows;
}

/* out[r][i, j] += the dot product of row i of run r with the tile's row j */
template <typename T, int D, int N, int RUNS>
TILE_INLINE void dot_rows(sums<N> (&out)[RUNS], const operand<D> (&runs)[RUNS], char *tile) {
    DP_UNROLL
    for (int k = 0; k < D / 16; k++) {
        char *own = chunk_at<D>(tile, lane() % 8 + 8 * (lane() / 16), 2 * k + lane() / 8 % 2);
        DP_UNROLL
        for (int n = 0; n < N / 16; n++) {
            uint32_t b[4];
            dp_ldmatrix<false>(b, own + 16 * n * D * 2);
            DP_UNROLL
            for (int r = 0; r < RUNS; r++) {
                dp_mma(T(), out[r].at[2 * n], runs[r].at[k], b[0], b[1]);
                dp_mma(T(), out[r].at[2 * n + 1], runs[r].at[k], b[2], b[3]);
            }
        }
    }
}

/* Two neighbouring groups of a result are laid out as an operand is. */
template <typename T>
TILE_INLINE void round_to_operand(uint32_t (&out)[4], const float (&left)[4],
                                  const float (&right)[4]) {
    out[0] = two_halves(T(), left[0], left[1]);
    out[1] = two_halves(T(), left[2], left[3]);
    out[2] = two_halves(T(), right[0], right[1]);
    out[3] = two_halves(T(), right[2], right[3]);
}

/* out[r][i] += the sum over j of weights[r][i, j] times the tile's row j */
template <typename T, int D, int N, int RUNS>
TILE_INLINE void mix_rows(sums<D> (&out)[RUNS], const sums<N> (&weights)[RUNS], char *tile) {
    DP_UNROLL
    for (int k = 0; k < N / 16; k++) {
        uint32_t a[RUNS][4];
        DP_UNROLL
        for (int r = 0; r < RUNS; r++)
            round_to_operand<T>(a[r], weights[r].at[2 * k], weights[r].at[2 * k + 1]);
        DP_UNROLL
        for (int n = 0; n < D / 16; n++) {
            uint32_t b[4];
            dp_ldmatrix<true>(b,
                              chunk_at<D>(tile, lane() % 16, 2 * n + lane() / 16) + 16 * k * D * 2);
            DP_UNROLL
            for (int r = 0; r < RUNS; r++) {
                dp_mma(T(), out[r].at[2 * n], a[r], b[0], b[1]);
                dp_mma(T(), out[r].at[2 * n + 1], a[r], b[2], b[3]);
            }
        }
    }
}

/* Calls visit(element, group, i) for each of this lane's elements. */
template <int N, typename Visit>
TILE_INLINE void each_sum(sums<N> &x, Visit visit) {
    DP_UNROLL
    for (int group = 0; group < N / 8; group++) {
        DP_UNROLL
        for (int i = 0; i < 4; i++)
            visit(x.at[group][i], group, i);
    }
}

/* Results leave through shared memory, so that they can be stored 16 bytes at a time. */
template <typename T, int D>
TILE_INLINE void park_run(char *tile, int first, const sums<D> &x) {
    DP_UNROLL
    for (int group = 0; group < D / 8; group++) {
        DP_UNROLL
        for (int i = 0; i < 4; i += 2)
            ((uint32_t *)chunk_at<D>(tile, first + row_of(i), group))[lane() % 4] =
                two_halves(T(), x.at[group][i], x.at[group][i + 1]);
    }
}

template <int D, int ROWS>
TILE_INLINE void store_rows(const head_rows &to, int first, char *tile) {
    const int chunk = (int)(threadIdx.x % (D / 8));
    for (int row = (int)(threadIdx.x / (D / 8)); row < ROWS; row += TILE_THREADS / (D / 8)) {
        if (first + row < to.length && 8 * chunk < to.size)
            ((uint4 *)(to.data + (int64_t)(first + row) * to.stride))[chunk] =
                *(const uint4 *)chunk_at<D>(tile, row, chunk);
    }
}

// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
