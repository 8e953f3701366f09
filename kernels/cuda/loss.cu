#include <float.h>

#include "kernels/cuda/pack.cuh"
#include "kernels/exact.h"

enum { MOST_ROW_THREADS = 512 };

/* The row's padding reads as the lowest float, which adds nothing to a softmax. */
template <typename T>
static __device__ inline pack<WIDE> load_logits(const T *logits, int64_t column, int64_t classes) {
    pack<WIDE> x = load<T, WIDE>(logits, column);
    for (int i = 0; i < WIDE; i++)
        x.at[i] = column + i < classes ? x.at[i] : -FLT_MAX;
    return x;
}

/* Keeps `total` equal to the sum of e^(x - highest) over all values so far. */
static __device__ inline void add_exponentials(const pack<WIDE> &x, float &highest, float &total) {
    float old_highest = highest;
    for (int i = 0; i < WIDE; i++)
        highest = fmaxf(highest, x.at[i]);
    total *= expf(old_highest - highest);
    for (int i = 0; i < WIDE; i++)
        total += expf(x.at[i] - highest);
}

/* A block takes a row, and reads it once for the loss and once more for the gradient. */
template <typename T>
static __global__ void __launch_bounds__(MOST_ROW_THREADS)
    cross_entropy_kernel(dp_cross_entropy_args a) {
    DP_SHARED(float, maxima, MOST_ROW_THREADS / WARP);
    DP_SHARED(float, totals, MOST_ROW_THREADS / WARP);
    T *logits = (T *)a.logits + blockIdx.x * a.stride;
    int64_t first = (int64_t)threadIdx.x * WIDE, step = (int64_t)blockDim.x * WIDE;
    int32_t target = a.targets[blockIdx.x];
    if (target < 0) {
        if (threadIdx.x == 0)
            a.losses[blockIdx.x] = 0;
        for (int64_t column = first; a.batch && column < a.stride; column += step)
            store<T, WIDE>(logits, column, {});
        return;
    }
    float target_logit = (float)logits[target]; /* Before the barriers: it is overwritten after. */
    float own_highest = -FLT_MAX, own_total = 0;
    for (int64_t column = first; column < a.classes; column += step)
        add_exponentials(load_logits(logits, column, a.classes), own_highest, own_total);
    float highest = block_max(own_highest, maxima);
    float total = block_sum(own_total * expf(own_highest - highest), totals);
    if (threadIdx.x == 0)
        a.losses[blockIdx.x] = logf(total) - (target_logit - highest);
    if (!a.batch)
        return;
    float weight = a.batch->loss_weight * *a.loss_scale, scale = weight / total;
    for (int64_t column = first; column < a.stride; column += step) {
        pack<WIDE> x = load_logits(logits, column, a.classes);
        for (int i = 0; i < WIDE; i++)
            x.at[i] = expf(x.at[i] - highest) * scale - (column + i == target ? weight : 0.0F);
        store<T, WIDE>(logits, column, x);
    }
}

static __device__ inline float gradient_weight(const dp_row_loss_args &a) {
    return a.d_scores ? a.batch->loss_weight * *a.loss_scale : 0;
}

/* These two give each row to a warp. */
template <typename T>
static __global__ void classify_kernel(dp_row_loss_args a) {
    float weight = gradient_weight(a), spread = a.smoothing / (float)a.width;
    DP_FOR_GRID (row, a.rows, WARP) {
        const T *scores = (const T *)a.scores + row * a.width;
        int32_t target = a.classes[row];
        float highest = -INFINITY, total = 0, all = 0, ties_before = 0;
        DP_FOR_LANES (column, a.width, 1)
            highest = fmaxf(highest, (float)scores[column]);
        highest = warp_max(highest);
        DP_FOR_LANES (column, a.width, 1) {
            float x = (float)scores[column] - highest;
            total += expf(x);
            all += x;
            ties_before += column < target && x == 0 ? 1.0F : 0.0F;
        }
        total = warp_sum(total);
        all = warp_sum(all);
        ties_before = warp_sum(ties_before);
        if (lane() == 0) {
            float right = (float)scores[target] - highest;
            a.losses[row] =
                logf(total) - (1 - a.smoothing) * right - (spread > 0 ? spread * all : 0);
            a.marks[row] = right == 0 && ties_before == 0 && total > 0 ? 1.0F : 0.0F;
        }
        DP_FOR_LANES (column, a.d_scores ? a.width : 0, 1) {
            float wanted = (column == target ? 1 - a.smoothing : 0) + spread;
            float share = expf((float)scores[column] - highest) / total;
            ((T *)a.d_scores)[row * a.width + column] = (T)((share - wanted) * weight);
        }
    }
}

template <typename T>
static __global__ void regress_kernel(dp_row_loss_args a) {
    float weight = 2 * gradient_weight(a) / (float)a.width;
    DP_FOR_GRID (row, a.rows, WARP) {
        float squares = 0, in_units = 0;
        DP_FOR_LANES (column, a.width, 1) {
            int64_t at = row * a.width + column;
            float error = (float)((const T *)a.scores)[at] - a.values[at];
            float scaled = error * a.units[column];
            squares += error * error;
            in_units += scaled * scaled;
            if (a.d_scores)
                ((T *)a.d_scores)[at] = (T)(error * weight);
        }
        squares = warp_sum(squares);
        in_units = warp_sum(in_units);
        if (lane() == 0) {
            a.losses[row] = squares / (float)a.width;
            a.marks[row] = in_units / (float)a.width;
        }
    }
}

static __global__ void sum_kernel(dp_sum_args a) {
    DP_SHARED(double, shared, BLOCK_WARPS);
    double total = 0;
    DP_FOR_GRID (i, a.count, 1)
        total += a.values[i];
    total = block_sum(total, shared);
    if (threadIdx.x == 0)
        *a.total += dp_sum_term(total, a.on_grid);
}

static void cross_entropy(dp_device *device, const dp_cross_entropy_args *args) {
    int64_t threads = dp_min(dp_round_up(dp_ceil_div(args->classes, WIDE), WARP), MOST_ROW_THREADS);
    dp_launch(device, "cross_entropy", FOR_TYPE(cross_entropy_kernel, args->dtype),
              (unsigned)args->rows, (unsigned)threads, *args);
}

static void row_loss(dp_device *device, const dp_row_loss_args *args) {
    dp_launch(device, "row_loss",
              args->classes ? FOR_TYPE(classify_kernel, args->dtype)
                            : FOR_TYPE(regress_kernel, args->dtype),
              grid_for(device, args->rows * WARP), BLOCK, *args);
}

static void sum(dp_device *device, const dp_sum_args *args) {
    dp_launch(device, "sum", sum_kernel, 1, BLOCK, *args);
}

void dp_cuda_install_loss(dp_kernels *kernels) {
    kernels->cross_entropy = cross_entropy;
    kernels->row_loss = row_loss;
    kernels->sum = sum;
}
