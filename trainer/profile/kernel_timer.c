#include "trainer/profile/kernel_timer.h"

#include <stdlib.h>

#include "common/alloc.h"
#include "common/median.h"
#include "common/stop.h"

typedef struct {
    dp_timing_row row;
    dp_event *begun, *ended;
    double *seconds; /* It has one time for each round. */
} call;

/* This state is global, because a kernel gets no context but its device. */
static struct {
    dp_kernels real;
    call *calls;
    int count, next;
} watch;

static call *begin_call(dp_device *device, const char *name, dp_cost cost) {
    if (watch.next == watch.count)
        DP_APPEND(
            watch.calls, watch.count,
            (call){{name, 1, cost}, dp_event_create(device, true), dp_event_create(device, true)});
    call *c = &watch.calls[watch.next++];
    device->occupancy = &c->row.occupancy;
    dp_event_record(device, c->begun, DP_STREAM_COMPUTE);
    return c;
}

#define DEFINE_TIMED(name, type)                                                                   \
    static void timed_##name(dp_device *device, const type *args) {                                \
        const call *c = begin_call(device, #name, dp_cost_of_##name(args));                        \
        watch.real.name(device, args);                                                             \
        dp_event_record(device, c->ended, DP_STREAM_COMPUTE);                                      \
        device->occupancy = NULL;                                                                  \
    }
DP_TRAINING_KERNELS(DEFINE_TIMED)

#define INSTALL_TIMED(name, type) device->kernels.name = timed_##name;

static dp_status run_rounds(dp_device *device, void (*round)(void *), void *context, int rounds,
                            dp_error *err) {
    for (int number = -1; number < rounds; number++) {
        if (dp_stop_requested() != DP_OK)
            return dp_fail(err, dp_stop_requested(), "stopped");
        watch.next = 0;
        round(context);
        DP_TRY(dp_device_drain(device, err));
        for (call *c = watch.calls; c < watch.calls + watch.count; c++) {
            if (number < 0)
                c->seconds = DP_NEW_ARRAY(double, rounds);
            else
                c->seconds[number] = dp_event_seconds(device, c->begun, c->ended);
        }
    }
    return dp_device_check(device, err);
}

static void add_to_rows(dp_timing_row **rows, int *count, dp_timing_row row) {
    for (int i = 0; i < *count; i++) {
        dp_timing_row *same = &(*rows)[i];
        if (strcmp(same->name, row.name) != 0 ||
            memcmp(same->cost.sizes, row.cost.sizes, sizeof row.cost.sizes) != 0)
            continue;
        same->calls++;
        same->cost.flops += row.cost.flops;
        same->cost.bytes += row.cost.bytes;
        same->seconds += row.seconds;
        return;
    }
    DP_APPEND(*rows, *count, row);
}

dp_status dp_time_kernels(dp_device *device, void (*round)(void *), void *context, int rounds,
                          dp_timing_row **rows, int *count, dp_error *err) {
    watch.real = device->kernels;
    DP_TRAINING_KERNELS(INSTALL_TIMED)
    dp_status status = run_rounds(device, round, context, rounds, err);
    device->kernels = watch.real;
    for (int i = 0; i < watch.count; i++) {
        call *c = &watch.calls[i];
        if (status == DP_OK) {
            c->row.seconds = dp_median(c->seconds, rounds);
            add_to_rows(rows, count, c->row);
        }
        dp_event_destroy(device, c->begun);
        dp_event_destroy(device, c->ended);
        free(c->seconds);
    }
    free(watch.calls);
    memset(&watch, 0, sizeof watch);
    return status;
}
