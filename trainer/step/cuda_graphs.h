/* Replays stretches of a pass as CUDA graphs. What differs between steps is in device memory, so a
 * recording serves every pass of its kind. The first pass of a kind runs as it is, which makes the
 * matrix library's plans and loads the kernels; the second is recorded. */
#pragma once

#include "trainer/graph/pass.h"

typedef enum {
    DP_CUDA_GRAPHS_IF_POSSIBLE,
    DP_CUDA_GRAPHS_ALWAYS,
    DP_CUDA_GRAPHS_NEVER
} dp_cuda_graph_mode;

/* Starts zeroed but for `mode`. */
typedef struct {
    dp_cuda_graph_mode mode;
    struct dp_pass_kind *kinds;
    int kind_count;
    /* These are the current pass's recordings, indexed by their first move. It is NULL if the pass
     * is not replayed. */
    dp_recording **current;
} dp_cuda_graphs;

void dp_cuda_graphs_begin_pass(dp_cuda_graphs *graphs, const dp_pass *pass);
/* Replays the moves from `first` to before *end. If the pass is not replayed, it enqueues only the
 * first, and lowers *end to match. A pass must be cut at the same moves each time. */
dp_status dp_cuda_graphs_run(dp_cuda_graphs *graphs, const dp_pass *pass, int first, int *end,
                             dp_error *err);
void dp_cuda_graphs_destroy(dp_cuda_graphs *graphs, dp_device *device);
