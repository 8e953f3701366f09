/* The losses of networks with few outputs, and the sum of losses. */
#include "kernels/cuda/pack.cuh"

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
            a.metrics[row] = right == 0 && ties_before == 0 && total > 0 ? 1.0F : 0.0F;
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
            a.metrics[row] = in_units / (float)a.width;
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

void dp_cuda_row_loss(dp_device *device, const dp_row_loss_args *args) {
    dp_launch(device, "row_loss",
              args->classes ? FOR_TYPE(classify_kernel, args->dtype)
                            : FOR_TYPE(regress_kernel, args->dtype),
              grid_for(device, args->rows * WARP), BLOCK, *args);
}

void dp_cuda_sum(dp_device *device, const dp_sum_args *args) {
    dp_launch(device, "sum", sum_kernel, 1, BLOCK, *args);
}
