/* Writes a run's report.html from a thread, so that a slow or stuck write cannot hold up the job's
 * end. */
#pragma once

#include "common/ticker.h"

/* How many seconds to wait for the page. */
typedef struct {
    double without_progress;
    /* It counts from a request to stop, or from the call if that request came earlier. */
    double after_stop;
} dp_page_patience;

/* Fails when the patience runs out, and leaves the thread behind. */
dp_status dp_page_write_patiently(const char *run_dir, dp_page_patience patience, dp_ticker ticker,
                                  dp_error *err);
