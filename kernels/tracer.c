#include "kernels/tracer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/alloc.h"

enum { NO_SPAN = -1 };

int dp_span_begin(dp_device *device, dp_stream stream) {
    dp_tracer *tracer = device->tracer;
    if (!tracer || tracer->count == DP_MOST_SPANS)
        return NO_SPAN;
    dp_traced_span span = {stream, .begun = dp_event_create(device, true),
                           .ended = dp_event_create(device, true)};
    DP_APPEND(tracer->spans, tracer->count, span);
    dp_event_record(device, span.begun, stream);
    return tracer->count - 1;
}

void dp_span_end(dp_device *device, int index, const char *format, ...) {
    if (index == NO_SPAN || !device->tracer)
        return;
    dp_traced_span *span = &device->tracer->spans[index];
    dp_event_record(device, span->ended, span->stream);
    span->is_ended = true;
    va_list args;
    va_start(args, format);
    vsnprintf(span->name, sizeof span->name, format, args);
    va_end(args);
}

void dp_tracer_clear(dp_tracer *tracer, dp_device *device) {
    for (int i = 0; i < tracer->count; i++) {
        dp_event_destroy(device, tracer->spans[i].begun);
        dp_event_destroy(device, tracer->spans[i].ended);
    }
    free(tracer->spans);
    *tracer = (dp_tracer){0};
}
