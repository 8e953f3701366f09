/* Which reports a run makes. */
#pragma once

#include "common/base.h"

typedef struct {
    bool timing, tensorboard, html;
    const char *prometheus; /* Optional. */
    /* The steps that trace.json covers; 0 for none. A key fills the two as a range. */
    union {
        int64_t traced[2];
        struct {
            int64_t first_traced, last_traced;
        };
    };
    bool is_on_spot;
} dp_report_options;
