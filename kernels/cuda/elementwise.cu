/* Conversion, inspection, GELU, biases, and the second half of every sum down columns. */
#include "kernels/cuda/gelu.cuh"
#include "kernels/cuda/pack.cuh"

static __global__ void empty_kernel() {
}

template <typename T, int N>
static __global__ void convert_kernel(dp_map_args a) {
    DP_FOR_GRID (item, a.count / N, 1)
        store<T, N>(a.out, item * N, load<float, N>(a.in, item * N));
}

template <typename T>
static __global__ void inspect_kernel(dp_inspect_args a) {
    DP_FOR_GRID (item, a.samples * a.count, 1) {
        if (!isfinite(load<T, 1>(a.values, item).at[0]))
            atomicExch(&a.flags[item / a.count], 1);
    }
}

template <typename T, int N>
static __global__ void gelu_kernel(dp_map_args a) {
    DP_FOR_GRID (item, a.count / N, 1) {
        pack<N> x = load<T, N>(a.in, item * N);
        for (int i = 0; i < N; i++)
            x.at[i] *= gelu_gate(x.at[i]);
        store<T, N>(a.out, item * N, x);
    }
}

template <typename T>
static __global__ void add_bias_kernel(dp_matmul_args a) {
    DP_FOR_GRID (item, a.m * a.n, 1) {
        int64_t column = item % a.n, at = item / a.n * a.c.stride + column;
        pack<1> value = load<T, 1>(a.c.data, at);
        add_to(value, load<T, 1>(a.bias, column));
        store<T, 1>(a.c.data, at, value);
    }
}

/* Block x makes partial sum x. */
template <typename T, int N>
static __global__ void bias_backward_kernel(dp_bias_backward_args a) {
    DP_SHARED(float, shared, N *BLOCK);
    int64_t column = own_column<N>();
    int64_t end = column < a.width ? dp_part_start(a.rows, gridDim.x, blockIdx.x + 1) : 0;
    pack<N> total = {};
    for (int64_t row = dp_part_start(a.rows, gridDim.x, blockIdx.x) + warp(); row < end;
         row += BLOCK_WARPS) {
        pack<N> gradient = load<T, N>(a.d_out, row * a.width + column);
        if (a.gelu_input) {
            pack<N> x = load<T, N>(a.gelu_input, row * a.width + column);
            for (int i = 0; i < N; i++)
                gradient.at[i] *= gelu_slope(x.at[i]);
            store<T, N>(a.d_out, row * a.width + column, gradient);
        }
        add_to(total, gradient);
    }
    total = sum_over_warps(total, shared);
    if (warp() == 0 && column < a.width)
        store<float, N>(a.workspace, blockIdx.x * a.width + column, total);
}

enum { MOST_PARTIAL_WARPS = 32, PARTIALS_AT_ONCE = 8 };

/* Block (x, y) takes sum x, and a column for each lane. The grid has few blocks, so each needs many
 * loads under way. */
static __global__ void __launch_bounds__(MOST_PARTIAL_WARPS *WARP)
    add_partials_kernel(const float *partials, int count, int64_t width, dp_column_sums sums) {
    DP_SHARED(float, shared, MOST_PARTIAL_WARPS *WARP);
    dp_gradient out = blockIdx.x == 0 ? sums.first : blockIdx.x == 1 ? sums.second : sums.third;
    if (!out.data)
        return;
    const int warps = (int)blockDim.x / WARP;
    int64_t column = own_column<1>();
    partials += (int64_t)blockIdx.x * count * width;
    float total = 0;
    for (int first = warp(); column < width && first < count; first += PARTIALS_AT_ONCE * warps) {
        pack<PARTIALS_AT_ONCE> some;
        for (int i = 0, part = first; i < PARTIALS_AT_ONCE; i++, part += warps)
            some.at[i] = part < count ? partials[part * width + column] : 0;
        for (float partial : some.at)
            total += partial;
    }
    shared[threadIdx.x] = total;
    __syncthreads();
    if (warp() > 0 || column >= width)
        return;
    for (int other = 1; other < warps; other++)
        total += shared[other * WARP + lane()];
    out.data[column] = out.accumulate ? out.data[column] + total : total;
}

void dp_cuda_launch_empty(dp_device *device) {
    dp_launch(device, "a first kernel", empty_kernel, 1, 1);
}

void dp_cuda_add_bias(dp_device *device, const dp_matmul_args *args) {
    dp_launch(device, "add_bias", FOR_TYPE(add_bias_kernel, args->c.dtype),
              grid_for(device, args->m * args->n), BLOCK, *args);
}

void dp_cuda_add_partials(dp_device *device, const float *partials, int64_t count, int64_t width,
                          dp_column_sums sums) {
    dim3 grid(sums.third.data ? 3 : sums.second.data ? 2 : 1, (unsigned)dp_ceil_div(width, WARP));
    int64_t warps = dp_min(dp_ceil_div(count, PARTIALS_AT_ONCE), MOST_PARTIAL_WARPS);
    dp_launch(device, "add_partials", add_partials_kernel, grid, (unsigned)warps * WARP, partials,
              (int)count, width, sums);
}

void dp_cuda_convert(dp_device *device, const dp_map_args *args) {
    dp_launch(device, "convert", FOR_TYPE_AND_WIDTH(convert_kernel, args->dtype, args->count),
              grid_for(device, args->count / pack_size(args->count)), BLOCK, *args);
}

void dp_cuda_inspect(dp_device *device, const dp_inspect_args *args) {
    dp_launch(device, "inspect", FOR_TYPE(inspect_kernel, args->dtype),
              grid_for(device, args->samples * args->count), BLOCK, *args);
}

void dp_cuda_gelu(dp_device *device, const dp_map_args *args) {
    dp_launch(device, "gelu", FOR_TYPE_AND_WIDTH(gelu_kernel, args->dtype, args->count),
              grid_for(device, args->count / pack_size(args->count)), BLOCK, *args);
}

void dp_cuda_bias_backward(dp_device *device, const dp_bias_backward_args *args) {
    int64_t parts = dp_column_partials(args->rows);
    dp_launch(device, "bias_backward",
              FOR_TYPE_AND_WIDTH(bias_backward_kernel, args->dtype, args->width),
              dim3((unsigned)parts, column_blocks(args->width)), BLOCK, *args);
    dp_cuda_add_partials(device, (const float *)args->workspace, parts, args->width,
                         {args->d_bias, {}, {}});
}
