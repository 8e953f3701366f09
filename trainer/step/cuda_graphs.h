/* Replays stretches of a pass as CUDA graphs. What differs between steps is in device memory, so a
 * recording serves every pass of its kind. The first pass of a kind runs as it is, which makes the
 * matrix library's plans and loads the kernels; the second is recorded. */
#pragma once

#include "trainer/graph/pass.h"

typedef enum { DP_REPLAY_IF_POSSIBLE, DP_REPLAY_ALWAYS, DP_REPLAY_NEVER } dp_replaying;

/* Starts zeroed but for `when`. */
typedef struct {
    dp_replaying when;
    struct dp_pass_kind *kinds;
    int kind_count;
    dp_recording **current; /* The pass at hand's, by first move; NULL if it is not replayed. */
} dp_cuda_graphs;

void dp_cuda_graphs_begin_pass(dp_cuda_graphs *graphs, const dp_pass *pass);
/* Enqueues the moves from `first` to before *end, or else only the first, and then lowers *end. A
 * pass must be cut at the same moves each time. */
dp_status dp_cuda_graphs_run(dp_cuda_graphs *graphs, const dp_pass *pass, int first, int *end,
                             dp_error *err);
void dp_cuda_graphs_destroy(dp_cuda_graphs *graphs, dp_device *device);
