/* The device interface on the host: every call runs at once, so streams and waits are trivial. */
#include <errno.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/mman.h>

#include "common/alloc.h"
#include "common/clock.h"
#include "common/host.h"
#include "kernels/cpu/backend.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/onednn.h"

struct dp_event {
    double time;
};

static void cpu_close(dp_device *device) {
    dp_cpu_device *cpu = (dp_cpu_device *)device;
    dp_onednn_destroy(cpu->onednn);
    for (int i = 0; i < device->info.target.threads; i++)
        dp_onednn_destroy(cpu->thread_onednn[i]);
    free(cpu->thread_onednn);
    free(cpu->tiles);
    free(cpu);
}

static dp_status cpu_alloc(dp_device *device, dp_memory memory, int64_t bytes, void **out,
                           dp_error *err) {
    const int64_t huge_page = 2 * DP_MIB;
    bool large = bytes >= huge_page;
    int failure = posix_memalign(out, large ? (size_t)huge_page : DP_ALIGNMENT, (size_t)bytes);
    if (failure)
        return dp_fail(err, DP_FAULT, "%s", strerror(failure));
    if (large) /* Fewer faults at the start and fewer TLB misses after; refusal is harmless. */
        madvise(*out, (size_t)bytes, MADV_HUGEPAGE);
    return DP_OK;
}

static void cpu_free(dp_device *device, dp_memory memory, void *block) {
    free(block);
}

static void cpu_copy(dp_device *device, dp_stream stream, dp_direction direction, void *to,
                     const void *from, int64_t bytes) {
    memcpy(to, from, (size_t)bytes);
}

static void cpu_zero(dp_device *device, void *data, int64_t bytes) {
    memset(data, 0, (size_t)bytes);
}

static dp_event *cpu_event_create(dp_device *device, bool timed) {
    return DP_NEW(dp_event);
}

static void cpu_event_destroy(dp_device *device, dp_event *event) {
    free(event);
}

static void cpu_event_record(dp_device *device, dp_event *event, dp_stream stream) {
    event->time = dp_now();
}

static void cpu_stream_wait(dp_device *device, dp_stream stream, dp_event *event) {
}

static bool cpu_event_done(dp_device *device, dp_event *event) {
    return true;
}

static double cpu_event_seconds(dp_device *device, dp_event *start, dp_event *end) {
    return end->time - start->time;
}

static void cpu_drain(dp_device *device) {
}

static const dp_device_api cpu_api = {
    .close = cpu_close,
    .alloc = cpu_alloc,
    .free = cpu_free,
    .copy = cpu_copy,
    .zero = cpu_zero,
    .event_create = cpu_event_create,
    .event_destroy = cpu_event_destroy,
    .event_record = cpu_event_record,
    .stream_wait = cpu_stream_wait,
    .event_done = cpu_event_done,
    .event_seconds = cpu_event_seconds,
    .drain = cpu_drain,
};

enum { MOST_ISAS = 4 };

/* Lists the instruction sets that this processor runs, widest first. */
static int usable_isas(const dp_cpu_isa *isas[MOST_ISAS]) {
    int count = 0;
#ifdef __x86_64__
    bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                  __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    if (avx512 && __builtin_cpu_supports("avx512bf16"))
        isas[count++] = &dp_cpu_isa_avx512bf16;
    if (avx512)
        isas[count++] = &dp_cpu_isa_avx512;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        isas[count++] = &dp_cpu_isa_avx2;
#endif
    isas[count++] = &dp_cpu_isa_portable;
    return count;
}

static void describe(const dp_cpu_isa *isa, int threads, dp_device_info *info) {
    *info = (dp_device_info){
        .target = {.kind = DP_DEVICE_CPU, .threads = threads},
        .id = "host",
        .free_bytes = dp_host_available_memory(),
        .reserved_bytes = 128 * DP_MIB,
        .host_memory = true,
        .has_bf16 = true,
        .has_fast_bf16 = dp_onednn_has_fast_bf16(),
        .useful_rows = INT64_C(1024) * threads,
    };
    char processor[64];
    dp_host_cpu_name(processor, sizeof processor);
    snprintf(info->name, sizeof info->name, "%s, %s, %d thread%s", processor, isa->name, threads,
             threads == 1 ? "" : "s");
}

dp_status dp_cpu_open_isa(const dp_cpu_isa *isa, int threads, dp_device **out, dp_error *err) {
    omp_set_num_threads(threads);
    dp_cpu_device *cpu = DP_NEW(dp_cpu_device);
    dp_device *device = &cpu->base;
    device->api = &cpu_api;
    cpu->isa = isa;
    cpu->thread_onednn = dp_alloc((size_t)threads, sizeof(dp_onednn *));
    device->kernels = isa->kernels;
    describe(isa, threads, &device->info);

    dp_status status = dp_onednn_create(false, &cpu->onednn, err);
    if (status == DP_OK)
        status =
            dp_device_alloc(device, DP_MEMORY_DEVICE, dp_matmul_workspace(&device->info.target),
                            "matrix products", &cpu->tiles, err);
    if (status != DP_OK)
        cpu_close(device);
    *out = status == DP_OK ? device : NULL;
    return status;
}

dp_status dp_cpu_open(int threads, dp_device **out, dp_error *err) {
    const dp_cpu_isa *isas[MOST_ISAS];
    int count = usable_isas(isas);
    const char *wanted = getenv("DPTRAIN_CPU_ISA");
    for (int i = 0; i < count; i++) {
        if (!wanted || !wanted[0] || strcasecmp(wanted, isas[i]->name) == 0)
            return dp_cpu_open_isa(isas[i], threads, out, err);
    }
    return dp_fail(err, DP_BAD_INPUT,
                   "DPTRAIN_CPU_ISA is '%s', but of portable, avx2, avx512 and avx512bf16 this "
                   "processor runs only up to %s",
                   wanted, isas[0]->name);
}
