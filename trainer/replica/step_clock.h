/* Cuts steps into phases, by timed events on the compute stream. It never waits for one: it reads
 * them when the step is known to be over. */
#pragma once

#include "kernels/device.h"

typedef enum {
    DP_PHASE_DATA, /* Waiting for the loader. */
    DP_PHASE_COPY,
    DP_PHASE_FORWARD,
    DP_PHASE_BACKWARD,
    DP_PHASE_REDUCE,
    DP_PHASE_OPTIMIZER,
    DP_PHASE_CHECKPOINT, /* This pause comes before the step, and the host measures it. */
    DP_PHASES
} dp_phase;

extern const char *const dp_phase_names[DP_PHASES];

typedef struct {
    double seconds[DP_PHASES];
} dp_step_times;

/* The host is at most three micro-batches or two steps ahead, which takes far fewer timestamps than
 * this. So when the ring is full, its oldest are done. */
enum { DP_CLOCK_TIMESTAMPS = 64 };

/* Starts zeroed. */
typedef struct {
    dp_device *device;
    bool is_detailed; /* Otherwise a whole step counts as its first phase. */
    struct {
        dp_event *event;
        /* The time until the next timestamp is added here. It is NULL at a step's end. */
        dp_step_times *times;
        dp_phase phase;
    } timestamps[DP_CLOCK_TIMESTAMPS];
    int64_t made, read; /* They count timestamps. */
    int64_t steps_wanted, steps_read;
    dp_step_times *times; /* These belong to the step that is being enqueued. */
    dp_phase phase;
    int step_span, phase_span;
} dp_step_clock;

/* The caller checks the device, and destroys the clock. */
void dp_step_clock_create(dp_step_clock *clock, dp_device *device, bool is_detailed);
void dp_step_clock_destroy(dp_step_clock *clock);

/* A step begins in DP_PHASE_DATA. `times` must stay until it has been read. */
void dp_step_clock_begin(dp_step_clock *clock, const char *name, dp_step_times *times);
/* Does nothing between steps, or with NULL. */
void dp_step_clock_enter(dp_step_clock *clock, dp_phase phase);
void dp_step_clock_end(dp_step_clock *clock, const char *name);
/* Completes the times of the oldest step that has not been read. The device has finished it. */
void dp_step_clock_read(dp_step_clock *clock);

double dp_step_seconds(const dp_step_times *times);
