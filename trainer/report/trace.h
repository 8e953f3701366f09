/* trace.json, for Perfetto and chrome://tracing: a process for each rank, and a track for each
 * stream. */
#pragma once

#include "comm/group.h"
#include "kernels/tracer.h"

/* Collective, once the spans' work is done. It clears the tracer. A file that cannot be written
 * only draws a warning. */
dp_status dp_trace_write(dp_group *group, dp_device *device, dp_tracer *tracer, const char *run_dir,
                         dp_error *err);
