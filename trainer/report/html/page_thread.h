/* Writes a run's report.html from a thread, so that a slow or stuck one cannot hold up the end. */
#pragma once

#include "common/ticker.h"

/* In seconds. */
typedef struct {
    double without_progress;
    double after_stop; /* From a request to stop, or from the call if that came earlier. */
} dp_page_patience;

/* Fails when the patience runs out, and leaves the thread behind. */
dp_status dp_page_write_patiently(const char *run_dir, dp_page_patience patience, dp_ticker ticker,
                                  dp_error *err);
