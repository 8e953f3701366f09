/* Which reports a run makes. */
#pragma once

#include "common/base.h"

typedef struct {
    bool timing, tensorboard, html;
    const char *prometheus;            /* Optional. */
    int64_t first_traced, last_traced; /* Steps; 0 for none. */
    bool is_on_spot;
} dp_report_options;
