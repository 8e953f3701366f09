#include "trainer/profile/ceilings.h"

enum { TRIES = 5 };

typedef struct {
    dp_device *device;
    /* These are the side of the product's square matrices, and the floats to copy. */
    int64_t size, copied;
    float *from, *to;
    dp_event *events[3];
} measuring;

/* The operands are random, because a GPU multiplies zeros at a higher clock. A CPU's threads each
 * copy their own part, by converting to FP32. */
static dp_status measure(const measuring *m, dp_dtype dtype, dp_ceilings *best, dp_error *err) {
    dp_device *device = m->device;
    int64_t n = m->size;
    dp_map_args rounding = {dtype, 2 * n * n, m->from, m->to},
                copy = {DP_F32, m->copied, m->from, m->to};
    dp_matmul_args product = {n,
                              n,
                              n,
                              {m->to, dtype, n},
                              {dp_element(m->to, dtype, n * n), dtype, n},
                              {m->to + 2 * n * n, dtype, n}};
    device->kernels.fill(device, &(dp_fill_args){m->copied, 1, 0, 0.1F, m->from});
    for (int i = 0; i < TRIES; i++) {
        device->kernels.convert(device, &rounding);
        dp_event_record(device, m->events[0], DP_STREAM_COMPUTE);
        device->kernels.matmul(device, &product);
        dp_event_record(device, m->events[1], DP_STREAM_COMPUTE);
        device->kernels.convert(device, &copy);
        dp_event_record(device, m->events[2], DP_STREAM_COMPUTE);
        DP_TRY(dp_device_drain(device, err));
        best->flops =
            fmax(best->flops, dp_cost_of_matmul(&product).flops /
                                  fmax(dp_event_seconds(device, m->events[0], m->events[1]), 1e-9));
        best->bytes =
            fmax(best->bytes, dp_cost_of_convert(&copy).bytes /
                                  fmax(dp_event_seconds(device, m->events[1], m->events[2]), 1e-9));
    }
    return dp_device_check(device, err);
}

static dp_status allocate(measuring *m, dp_error *err) {
    int64_t bytes = m->copied * (int64_t)sizeof(float);
    for (int i = 0; i < DP_COUNT(m->events); i++)
        m->events[i] = dp_event_create(m->device, true);
    DP_TRY(dp_device_alloc(m->device, DP_MEMORY_DEVICE, bytes, "a benchmark", &m->from, err));
    return dp_device_alloc(m->device, DP_MEMORY_DEVICE, bytes, "a benchmark", &m->to, err);
}

dp_status dp_measure_ceilings(dp_device *device, dp_dtype dtype, bool is_tiny,
                              dp_ceilings *ceilings, dp_error *err) {
    bool on_gpu = device->info.target.kind == DP_DEVICE_CUDA;
    measuring m = {device, is_tiny ? 64 : on_gpu ? 8192 : 2048};
    m.copied = (on_gpu ? 4 : 16) * m.size * m.size; /* Far more than the caches hold. */
    dp_status status = allocate(&m, err);
    if (status == DP_OK)
        status = measure(&m, dtype, ceilings, err);
    for (int i = 0; i < DP_COUNT(m.events); i++)
        dp_event_destroy(device, m.events[i]);
    dp_device_free(device, DP_MEMORY_DEVICE, m.from);
    dp_device_free(device, DP_MEMORY_DEVICE, m.to);
    return status;
}
