#include "trainer/replica/step_clock.h"

#include "kernels/tracer.h"

const char *const dp_phase_names[DP_PHASES] = {"data",   "copy",      "forward",   "backward",
                                               "reduce", "optimizer", "checkpoint"};

void dp_step_clock_create(dp_step_clock *c, dp_device *device, bool is_detailed) {
    *c = (dp_step_clock){device, is_detailed};
    for (int i = 0; i < DP_CLOCK_TIMESTAMPS; i++)
        c->timestamps[i].event = dp_event_create(device, true);
}

void dp_step_clock_destroy(dp_step_clock *c) {
    for (int i = 0; i < DP_CLOCK_TIMESTAMPS; i++)
        dp_event_destroy(c->device, c->timestamps[i].event);
    *c = (dp_step_clock){0};
}

static void read_timestamp(dp_step_clock *c) {
    int64_t at = c->read++ % DP_CLOCK_TIMESTAMPS;
    dp_step_times *times = c->timestamps[at].times;
    if (times)
        times->seconds[c->timestamps[at].phase] += dp_event_seconds(
            c->device, c->timestamps[at].event, c->timestamps[c->read % DP_CLOCK_TIMESTAMPS].event);
    else
        c->steps_read++;
}

static void add_timestamp(dp_step_clock *c, dp_step_times *times) {
    if (c->made - c->read == DP_CLOCK_TIMESTAMPS)
        read_timestamp(c);
    int64_t at = c->made++ % DP_CLOCK_TIMESTAMPS;
    c->timestamps[at].times = times;
    c->timestamps[at].phase = c->phase;
    dp_event_record(c->device, c->timestamps[at].event, DP_STREAM_COMPUTE);
}

static void open_phase(dp_step_clock *c, dp_phase phase) {
    c->phase = phase;
    dp_range_begin(c->device, dp_phase_names[phase]);
    c->phase_span = dp_span_begin(c->device, DP_STREAM_COMPUTE);
}

static void close_phase(dp_step_clock *c) {
    dp_span_end(c->device, c->phase_span, "%s", dp_phase_names[c->phase]);
    dp_range_end(c->device);
}

void dp_step_clock_begin(dp_step_clock *c, const char *name, dp_step_times *times) {
    *times = (dp_step_times){{0}};
    c->times = times;
    dp_range_begin(c->device, name);
    c->step_span = dp_span_begin(c->device, DP_STREAM_COMPUTE);
    open_phase(c, DP_PHASE_DATA);
    add_timestamp(c, times);
}

void dp_step_clock_enter(dp_step_clock *c, dp_phase phase) {
    if (!c || !c->times || phase == c->phase)
        return;
    close_phase(c);
    open_phase(c, phase);
    if (c->is_detailed)
        add_timestamp(c, c->times);
}

void dp_step_clock_end(dp_step_clock *c, const char *name) {
    c->times = NULL;
    add_timestamp(c, NULL);
    close_phase(c);
    dp_span_end(c->device, c->step_span, "%s", name);
    dp_range_end(c->device);
}

void dp_step_clock_read(dp_step_clock *c) {
    c->steps_wanted++;
    while (c->steps_read < c->steps_wanted)
        read_timestamp(c);
}

double dp_step_seconds(const dp_step_times *times) {
    double total = 0;
    for (int phase = 0; phase < DP_PHASES; phase++)
        total += times->seconds[phase];
    return total;
}
