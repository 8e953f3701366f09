/* Timing and checking all-reduces of FP32 numbers, through the reducer that training uses. */
#pragma once

#include "comm/reducer.h"

typedef struct {
    dp_group *group;
    dp_device *device;
    dp_reducer *reducer;
    float *on_device, *on_host;
    dp_event *start, *end;
} dp_all_reduce_bench;

typedef struct {
    int64_t bytes;
    double seconds; /* Of one all-reduce: the mean over iterations and ranks. */
    int64_t wrong;  /* Elements, over all ranks. */
} dp_all_reduce_result;

/* Collective. The caller closes `bench`, also on failure. */
dp_status dp_all_reduce_bench_open(dp_all_reduce_bench *bench, dp_group *group,
                                   const dp_selection *selection, dp_backend backend,
                                   int64_t most_bytes, dp_error *err);
/* Collective. `bytes` is rounded down to whole elements. */
dp_status dp_all_reduce_measure(dp_all_reduce_bench *bench, int64_t bytes, int64_t warmups,
                                int64_t iterations, dp_all_reduce_result *out, dp_error *err);
/* Collective; the group must not be broken. */
void dp_all_reduce_bench_close(dp_all_reduce_bench *bench);
