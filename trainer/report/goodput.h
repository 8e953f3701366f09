/* Where a run's time has gone, over all its starts. Some lines of metrics.jsonl carry the totals so
 * far, so that a resume need not read the rest. */
#pragma once

#include <jansson.h>

#include "common/base.h"

typedef enum {
    DP_SPENT_KEPT,
    DP_SPENT_REDONE,
    DP_SPENT_STARTING,
    DP_SPENT_SAVING,
    DP_SPENT_VALIDATING,
    DP_SPENT_OTHER,
    DP_USES
} dp_use;

extern const char *const dp_use_names[DP_USES];

typedef struct {
    int64_t starts;
    double seconds[DP_USES];
} dp_goodput;

/* Reads the earlier starts' goodput, before metrics.jsonl is cut back to `kept_bytes`. The steps
 * beyond that count as redone. */
dp_goodput dp_goodput_recover(const char *run_dir, int64_t kept_bytes);
/* Follows the lines of metrics.jsonl. */
void dp_goodput_take(dp_goodput *goodput, const json_t *event);
/* The caller releases it. */
json_t *dp_goodput_describe(const dp_goodput *goodput);
double dp_goodput_total(const dp_goodput *goodput);
/* Gives a text such as "94% of 2h10m over 3 starts; saves 6%". The caller frees it. */
char *dp_goodput_summary(const dp_goodput *goodput);
