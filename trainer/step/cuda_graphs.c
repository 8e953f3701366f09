#include "trainer/step/cuda_graphs.h"

#include <stdlib.h>

#include "common/alloc.h"
#include "common/log.h"

enum { MOST_KINDS = 128 }; /* Graphs take device memory, out of the margin for libraries. */

/* All that a pass's launches depend on, within one replica. */
struct dp_pass_kind {
    const void *batch;
    int64_t samples, length;
    bool accumulate;
    int moves;
    dp_recording **recordings;
};

typedef struct {
    const dp_pass *pass;
    int first, end;
} stretch;

static bool is_of_kind(const dp_pass *pass, const struct dp_pass_kind *kind) {
    return kind->batch == pass->batch.header && kind->samples == pass->shape.samples &&
           kind->length == pass->shape.length && kind->accumulate == pass->accumulate &&
           kind->moves == dp_pass_moves(pass);
}

void dp_cuda_graphs_begin_pass(dp_cuda_graphs *graphs, const dp_pass *pass) {
    graphs->current = NULL;
    if (graphs->mode == DP_CUDA_GRAPHS_NEVER || !dp_device_can_record(pass->device))
        return;
    for (int i = 0; i < graphs->kind_count && !graphs->current; i++)
        graphs->current = is_of_kind(pass, &graphs->kinds[i]) ? graphs->kinds[i].recordings : NULL;
    if (graphs->current || graphs->kind_count == MOST_KINDS)
        return;
    int moves = dp_pass_moves(pass);
    DP_APPEND(graphs->kinds, graphs->kind_count,
              (struct dp_pass_kind){pass->batch.header, pass->shape.samples, pass->shape.length,
                                    pass->accumulate, moves,
                                    dp_alloc((size_t)moves, sizeof(dp_recording *))});
}

static void enqueue(const void *context) {
    const stretch *s = context;
    for (int move = s->first; move < s->end; move++)
        dp_pass_move(s->pass, move);
}

static dp_status record(dp_cuda_graphs *graphs, stretch s, dp_error *err) {
    graphs->current[s.first] = dp_device_record(s.pass->device, enqueue, &s, err);
    if (graphs->current[s.first])
        return DP_OK;
    DP_TRY(dp_device_check(s.pass->device, err));
    if (graphs->mode == DP_CUDA_GRAPHS_ALWAYS)
        return dp_fail(err, DP_FAULT, "%s; train.cuda_graphs=false does without graphs",
                       err->message);
    dp_log_warning("%s; going on without CUDA graphs", err->message);
    graphs->mode = DP_CUDA_GRAPHS_NEVER;
    graphs->current = NULL;
    return DP_OK;
}

dp_status dp_cuda_graphs_run(dp_cuda_graphs *graphs, const dp_pass *pass, int first, int *end,
                             dp_error *err) {
    if (graphs->current && !graphs->current[first])
        DP_TRY(record(graphs, (stretch){pass, first, *end}, err));
    if (graphs->current) {
        dp_device_replay(pass->device, graphs->current[first]);
    } else {
        dp_pass_move(pass, first);
        *end = first + 1;
    }
    return DP_OK;
}

void dp_cuda_graphs_destroy(dp_cuda_graphs *graphs, dp_device *device) {
    for (struct dp_pass_kind *kind = graphs->kinds;
         kind && kind < graphs->kinds + graphs->kind_count; kind++) {
        for (int move = 0; move < kind->moves; move++)
            dp_recording_destroy(device, kind->recordings[move]);
        free((void *)kind->recordings);
    }
    free(graphs->kinds);
    *graphs = (dp_cuda_graphs){0};
}
