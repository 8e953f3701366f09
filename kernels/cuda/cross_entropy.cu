/* Softmax, loss and gradient. A block takes a row, and keeps it on the chip between its two passes:
 * the start in registers, and as much of the rest as fits in shared memory. What is left over is
 * read again, soon enough to be in the L2 cache. The loops see only whole packs of classes, and
 * know nothing of the target. */
#include <float.h>

#include "kernels/cuda/pack.cuh"

enum { MOST_THREADS = 1024, MOST_WARPS = MOST_THREADS / WARP };
/* A thread holds logits in half of its 64 registers, and streams half as many at a time. */
enum { HELD_BYTES = 128, STREAMED_BYTES = 64 };

template <typename T>
using logit_pack = stored_pack<T, WIDE>;

/* Some of a thread's packs. They lie a warp apart, so that one address serves them all. */
template <typename T, int BYTES>
struct batch {
    static constexpr int COUNT = BYTES / sizeof(logit_pack<T>);
    logit_pack<T> packs[COUNT];
    int first, end;

    /* Calls work(pack, index) for each pack before `end`. */
    template <typename Work>
    __device__ void each(Work work) {
        DP_UNROLL
        for (int i = 0; i < COUNT; i++) {
            if (first < end - i * WARP)
                work(packs[i], (int64_t)first + (int64_t)i * WARP);
        }
    }

    /* The block takes COUNT packs a thread from `start`, and loads all before it uses one. */
    __device__ batch(const logit_pack<T> *from, int start, int end_index)
        : first(start + warp() * WARP * COUNT + lane()), end(end_index) {
        each([&](logit_pack<T> &own, int64_t index) { own = from[index]; });
    }
};

template <typename T, typename Work>
static __device__ inline void stream(const logit_pack<T> *from, int start, int end, Work work) {
    typedef batch<T, STREAMED_BYTES> some;
    DP_KEEP_ROLLED
    for (; start < end; start += some::COUNT * (int)blockDim.x)
        some(from, start, end).each(work);
}

/* To subtract before scaling takes an instruction more, but is right for logits of any size. */
static __device__ inline float exponential(float x, float highest) {
    return dp_exp2((x - highest) * LOG2_E);
}

/* `total` is the sum of e^(x - highest) over all values so far. */
struct softmax {
    float highest, total;

    template <int N>
    __device__ void take_in(const pack<N> &x) {
        float old_highest = highest;
        for (int i = 0; i < N; i++)
            highest = fmaxf(highest, x.at[i]);
        total *= exponential(old_highest, highest);
        for (int i = 0; i < N; i++)
            total += exponential(x.at[i], highest);
    }
};

/* Shared memory has room for `room` packs. */
template <typename T>
static __global__ void __launch_bounds__(MOST_THREADS)
    cross_entropy_kernel(dp_cross_entropy_args a, int room) {
    DP_SHARED(float, maxima, MOST_WARPS);
    DP_SHARED(float, totals, MOST_WARPS);
    DP_DYNAMIC_SHARED(shared);
    T *logits = (T *)a.logits + blockIdx.x * a.stride;
    const int thread = (int)threadIdx.x, threads = (int)blockDim.x, classes = (int)a.classes;
    const int target = a.targets[blockIdx.x];
    if (target < 0) {
        if (thread == 0)
            a.losses[blockIdx.x] = 0;
        DP_KEEP_ROLLED
        for (int column = thread * WIDE; a.batch && column < (int)a.stride;
             column += threads * WIDE)
            store<T, WIDE>(logits, column, {});
        return;
    }
    const int whole = classes / WIDE, held_count = batch<T, HELD_BYTES>::COUNT * threads;
    const int rest_count = whole - held_count, kept_count = rest_count < room ? rest_count : room;
    logit_pack<T> *packs = (logit_pack<T> *)logits, *kept = (logit_pack<T> *)shared;
    logit_pack<T> *rest = packs + (rest_count > 0 ? held_count : 0);

    softmax own = {-FLT_MAX, 0};
    stream(rest, 0, rest_count, [&](const logit_pack<T> &x, int64_t index) {
        if (index < room)
            kept[index] = x;
        own.take_in(widened(x));
    });
    batch<T, HELD_BYTES> held(packs, 0, whole);
    const int own_last = whole * WIDE + thread; /* After the whole packs, a thread takes a class. */
    const float target_logit = (float)logits[target],
                last_logit = own_last < classes ? (float)logits[own_last] : -INFINITY;
    held.each([&](const logit_pack<T> &x, int64_t) { own.take_in(widened(x)); });
    own.take_in(pack<1>{last_logit});
    const float highest = block_max(own.highest, maxima);
    const float total = block_sum(own.total * exponential(own.highest, highest), totals);
    if (thread == 0)
        a.losses[blockIdx.x] = logf(total) - (target_logit - highest);
    if (!a.batch)
        return;

    const float weight = a.batch->loss_weight * *a.loss_scale, scale = weight / total;
    auto gradient_into = [&](logit_pack<T> *to) {
        return [=](const logit_pack<T> &stored, int64_t index) {
            pack<WIDE> x = widened(stored);
            for (int i = 0; i < WIDE; i++)
                x.at[i] = exponential(x.at[i], highest) * scale;
            to[index] = narrowed<T>(x);
        };
    };
    held.each(gradient_into(packs));
    stream(rest, room, rest_count, gradient_into(rest));
    stream(kept, 0, kept_count, gradient_into(rest));
    DP_KEEP_ROLLED
    for (int column = own_last; column < (int)a.stride; column += threads)
        logits[column] = (T)(column < classes ? exponential(last_logit, highest) * scale : 0.0F);
    __syncthreads();
    if (thread == 0)
        logits[target] = (T)(exponential(target_logit, highest) * scale - weight);
}

/* Where a row takes no more than half of a multiprocessor's registers and 64 KiB besides, two
 * blocks can share it, and one reads while the other writes. The shape alone decides, and with it
 * the order of the sum. */
static int threads_for(int64_t row_bytes) {
    int64_t most = row_bytes <= 128 * DP_KIB ? MOST_THREADS / 2 : MOST_THREADS;
    return (int)dp_min(dp_round_up(dp_ceil_div(row_bytes, HELD_BYTES), WARP), most);
}

void dp_cuda_cross_entropy(dp_device *device, const dp_cross_entropy_args *args) {
    auto kernel = FOR_TYPE(cross_entropy_kernel, args->dtype);
    int64_t pack_bytes = WIDE * dp_dtype_size(args->dtype);
    int threads = threads_for(args->classes * dp_dtype_size(args->dtype));
    int64_t most = dp_cuda(device)->most_shared_bytes - (int64_t)sizeof(float) * 2 * MOST_WARPS;
    int64_t wanted = args->classes / WIDE * pack_bytes - (int64_t)threads * HELD_BYTES;
    /* A multiple of a warp's share keeps the second reading aligned. */
    int64_t room =
        args->batch ? dp_min(dp_max(wanted, 0) / pack_bytes, most / pack_bytes / WARP * WARP) : 0;
    dp_cuda_prepare_kernel(device, (const void *)kernel, (size_t)most, 0);
    dp_launch_sharing(device, "cross_entropy", kernel, (unsigned)args->rows, threads,
                      (size_t)(room * pack_bytes), *args, (int)room);
}
