/* Times every kernel call on a device, by standing in for its table of kernels. A process can time
 * only one device at a time. */
#pragma once

#include "kernels/device.h"

/* The calls of one kernel at one size, within a round. */
typedef struct {
    const char *name;
    int64_t calls;
    dp_cost cost;   /* This is the sum over the calls. */
    double seconds; /* This is the sum of each call's median over the rounds. */
    /* It is that of the first launch, and 0 on a CPU or for a library's kernel. */
    double occupancy;
} dp_timing_row;

/* `round` must make the same calls each time. It runs once more first, untimed. The caller frees
 * *rows, which are in the order of their first calls. */
dp_status dp_time_kernels(dp_device *device, void (*round)(void *), void *context, int rounds,
                          dp_timing_row **rows, int *count, dp_error *err);
