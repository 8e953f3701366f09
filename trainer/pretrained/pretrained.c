#include "trainer/pretrained/pretrained.h"

#include "common/stop.h"

enum { BOUNCE_FLOATS = 4 << 20 };

dp_status dp_pretrained_open(dp_pretrained *p, const char *name, dp_ticker ticker, dp_error *err) {
    DP_TRY(dp_source_open(&p->source, name, ticker, err));
    DP_TRY(dp_model_files_read(&p->files, p->source.folder, err));
    json_t *generation = NULL; /* Otherwise a broken one would silently be lost in training. */
    dp_status status = dp_model_files_parse(&p->files, DP_FILE_GENERATION_CONFIG, &generation, err);
    json_decref(generation);
    return status;
}

dp_status dp_pretrained_weights(dp_pretrained *p, const dp_graph *graph, dp_ticker ticker,
                                dp_weights *weights, dp_error *err) {
    if (!p->source.folder)
        DP_TRY(dp_source_open(&p->source, p->name, ticker, err));
    DP_TRY(dp_source_fetch_weights(&p->source, ticker, err));
    return dp_weights_open(weights, p->source.folder, graph, err);
}

typedef struct {
    dp_group *group;
    dp_replica *replica;
    dp_tensor_source source; /* On rank 0 only. */
    float *bounce;
    dp_status status; /* This rank's, until the next agreement. */
} importing;

static dp_status import_tensor(importing *m, int index, dp_error *err) {
    const dp_tensor_info *tensor = &m->replica->graph->tensors[index];
    float *to = m->replica->weights + dp_tensor_offset(m->replica->layout, tensor);
    for (int64_t done = 0; done < dp_tensor_size(tensor); done += BOUNCE_FLOATS) {
        int64_t count = dp_min(BOUNCE_FLOATS, dp_tensor_size(tensor) - done);
        int bytes = (int)count * (int)sizeof(float);
        if (m->status == DP_OK && m->group->rank == 0)
            m->status = m->source.read(m->source.context, index, done, count, m->bounce, err);
        DP_TRY(dp_group_agree(m->group, m->status == DP_OK ? dp_stop_check(err) : m->status, err));
        DP_TRY(dp_group_broadcast(m->group, 0, m->bounce, bytes, err));
        dp_device_copy(m->replica->device, DP_STREAM_COMPUTE, DP_TO_DEVICE, to + done, m->bounce,
                       bytes);
        m->status = dp_device_drain(m->replica->device, err);
    }
    return DP_OK;
}

dp_status dp_pretrained_import(dp_pretrained *p, dp_group *group, dp_replica *replica,
                               dp_error *err) {
    dp_weights weights = {0};
    importing m = {group, replica, dp_weights_source(&weights)};
    int64_t bounce_bytes = dp_min(BOUNCE_FLOATS, replica->layout->stored) * (int64_t)sizeof(float);
    m.status = dp_device_alloc(replica->device, DP_MEMORY_PINNED, bounce_bytes, "loading weights",
                               &m.bounce, err);
    if (m.status == DP_OK && group->rank == 0)
        m.status = dp_pretrained_weights(p, replica->graph, dp_group_ticker(group), &weights, err);
    dp_status status = DP_OK;
    for (int i = 0; status == DP_OK && i < replica->graph->tensor_count; i++)
        status = import_tensor(&m, i, err);
    dp_replica_refresh(replica);
    dp_weights_close(&weights);
    if (!group->broken) /* Or a broadcast may still be writing to it. */
        dp_device_free(replica->device, DP_MEMORY_PINNED, m.bounce);
    return status == DP_OK ? dp_group_agree(group, m.status, err) : status;
}

void dp_pretrained_close(dp_pretrained *p) {
    dp_model_files_free(&p->files);
    dp_source_close(&p->source);
}
