#pragma once

/* What a model learns. The last two are for the rows of tables and arrays. */
typedef enum { DP_TASK_TEXT, DP_TASK_CLASSIFY, DP_TASK_REGRESS } dp_task;

static inline const char *dp_task_name(dp_task task) {
    return task == DP_TASK_TEXT ? "text" : task == DP_TASK_CLASSIFY ? "classify" : "regress";
}
