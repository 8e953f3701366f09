/* Spans of work on a device's streams, between timed events. They cost nothing unless the device
 * has a tracer. */
#pragma once

#include "kernels/device.h"

typedef struct {
    dp_stream stream;
    char name[64];
    dp_event *begun, *ended;
    bool is_ended;
} dp_traced_span;

/* Starts zeroed. */
struct dp_tracer {
    dp_traced_span *spans;
    int count;
};

enum { DP_MOST_SPANS = 100000 };

/* Returns what dp_span_end takes. */
int dp_span_begin(dp_device *device, dp_stream stream);
void dp_span_end(dp_device *device, int index, const char *format, ...) DP_PRINTF(3);
void dp_tracer_clear(dp_tracer *tracer, dp_device *device);
