#include "trainer/report/trace.h"

#include <jansson.h>
#include <stdlib.h>

#include "comm/group.h"
#include "common/files.h"
#include "common/log.h"
#include "trainer/replica/step_clock.h"

/* Every rank gets every rank's text, so together they must stay small. */
static const int64_t most_bytes = 256 * DP_MIB;

static double microseconds(dp_device *device, const dp_tracer *tracer, dp_event *event) {
    return 1e6 * dp_event_seconds(device, tracer->spans[0].begun, event);
}

/* The ranks have no common clock, but they all leave a step's sums at nearly the same time. */
static int64_t first_update(dp_device *device, const dp_tracer *tracer) {
    for (const dp_traced_span *span = tracer->spans; span < tracer->spans + tracer->count; span++) {
        if (strcmp(span->name, dp_phase_names[DP_PHASE_OPTIMIZER]) == 0)
            return llround(microseconds(device, tracer, span->begun));
    }
    return 0;
}

/* The first step's copies may come before it begins. Viewers drop what is before 0. */
static int64_t earliest(dp_device *device, const dp_tracer *tracer) {
    double time = 0;
    for (const dp_traced_span *span = tracer->spans; span < tracer->spans + tracer->count; span++)
        time = fmin(time, microseconds(device, tracer, span->begun));
    return (int64_t)floor(time);
}

static void add_event(dp_text *out, json_t *event) {
    char *text = json_dumps(event, JSON_COMPACT | JSON_REAL_PRECISION(12));
    if (text)
        dp_text_add(out, "%s%s", out->length ? ",\n" : "", text);
    free(text);
    json_decref(event);
}

static void add_names(dp_text *out, const dp_group *group) {
    static const char *const streams[DP_STREAM_COUNT] = {"compute", "copy", "communication"};
    add_event(out, json_pack("{s:s, s:s, s:i, s:{s:o}}", "ph", "M", "name", "process_name", "pid",
                             group->rank, "args", "name", json_sprintf("rank %d", group->rank)));
    for (int stream = 0; stream < DP_STREAM_COUNT; stream++)
        add_event(out,
                  json_pack("{s:s, s:s, s:i, s:i, s:{s:s}}", "ph", "M", "name", "thread_name",
                            "pid", group->rank, "tid", DP_STREAM_COUNT * group->rank + stream + 1,
                            "args", "name", streams[stream]));
}

static char *describe(const dp_group *group, dp_device *device, const dp_tracer *tracer,
                      double shift) {
    dp_text out = {0};
    add_names(&out, group);
    const dp_traced_span *span = tracer->spans, *end = span + tracer->count;
    for (; span < end && (int64_t)out.length < most_bytes / group->size; span++) {
        if (!span->is_ended)
            continue;
        double start = microseconds(device, tracer, span->begun);
        add_event(&out, json_pack("{s:s, s:s, s:i, s:i, s:f, s:f}", "ph", "X", "name", span->name,
                                  "pid", group->rank, "tid",
                                  DP_STREAM_COUNT * group->rank + (int)span->stream + 1, "ts",
                                  start + shift, "dur",
                                  microseconds(device, tracer, span->ended) - start));
    }
    if (group->rank == 0 && (span < end || tracer->count == DP_MOST_SPANS))
        dp_log_warning("the trace is cut short; give profile.steps fewer steps");
    return out.data;
}

static void write_file(const char *run_dir, const dp_strings *ranks) {
    dp_text text = {0};
    dp_error err;
    for (int rank = 0; rank < ranks->count; rank++)
        dp_text_add(&text, "%s%s", rank ? ",\n" : "{\"traceEvents\":[\n", ranks->items[rank]);
    dp_text_add(&text, "\n]}\n");
    char *path = dp_format("%s/trace.json", run_dir);
    if (dp_file_replace(path, text.data, &err) == DP_OK)
        dp_log_info("the trace is in %s; ui.perfetto.dev opens it", path);
    else
        dp_log_warning("profile.steps: %s", err.message);
    free(path);
    free(text.data);
}

dp_status dp_trace_write(dp_group *group, dp_device *device, dp_tracer *tracer, const char *run_dir,
                         dp_error *err) {
    int64_t own = first_update(device, tracer), start = earliest(device, tracer) - own;
    DP_TRY(dp_group_least(group, &start, err));
    char *mine = describe(group, device, tracer, (double)(-start - own));
    dp_strings all = {0};
    dp_status status = dp_group_gather_text(group, mine, &all, err);
    if (status == DP_OK && group->rank == 0)
        write_file(run_dir, &all);
    dp_tracer_clear(tracer, device);
    dp_strings_free(&all);
    free(mine);
    return status;
}
