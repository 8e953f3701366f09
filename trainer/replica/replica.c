#include "trainer/replica/replica.h"

#include <stdlib.h>

#include "common/alloc.h"
#include "kernels/ops/workspace.h"
#include "trainer/graph/op.h"
#include "trainer/replica/feeder.h"

/* One allocation. The plan and the replica both come from the one list of them. */
typedef struct {
    void *pointer; /* The replica's field. */
    int64_t bytes;
    int64_t *counted_in;
    const char *what;
} block;

typedef struct {
    block at[11];
} block_list;

static int64_t positions_of(const dp_replica_spec *spec) {
    return dp_max(spec->positions, spec->shape.length);
}

static block_list blocks_of(const dp_replica_spec *spec, dp_replica *r, dp_memory_needs *n) {
    const int64_t count = spec->layout->count, flat = count * (int64_t)sizeof(float);
    int64_t trains = !spec->shape.forward_only,
            moment = trains * flat / dp_max(spec->shard.count, 1);
    int64_t angles = positions_of(spec) * spec->graph->rotated_size * (int64_t)sizeof(float);
    int64_t weights = dp_weight_count(spec->layout) * (int64_t)sizeof(float);
    int64_t scratch = DP_NODE_PARAMS * spec->layout->scratch * (int64_t)sizeof(float);
    return (block_list){{
        {&r->weights, weights, &n->weights, "the weights"},
        {&r->half_weights, spec->shape.dtype == DP_F32 ? 0 : weights / 2, &n->weights,
         "the weights"},
        {&r->gradients, trains * (flat + scratch), &n->gradients, "the gradients"},
        {&r->fixed_sums, spec->exact ? trains * 2 * flat : 0, &n->exact_sums, "exact sums"},
        {&r->moments[0], moment, &n->optimizer, "the optimizer"},
        {&r->moments[1], spec->moments > 1 ? moment : 0, &n->optimizer, "the optimizer"},
        {&r->decayed, trains * count / DP_PARAM_BLOCK, &n->optimizer, "the optimizer"},
        {&r->arena, r->plan.bytes, &n->activations, "the activations"},
        {&r->workspace, dp_max(r->plan.workspace_bytes, dp_squares_workspace()), &n->workspace,
         "the workspace"},
        {&r->angles, angles, &n->workspace, "rotary positions"},
        {&r->totals, sizeof(dp_totals), &n->workspace, "the loss"},
    }};
}

dp_memory_needs dp_replica_needs(const dp_replica_spec *spec) {
    dp_replica absent = {.plan = dp_arena_plan_make(spec->graph, &spec->shape)};
    int64_t batch = dp_row_batch_bytes(spec->shape.samples * spec->shape.length, &spec->form);
    int64_t besides =
        dp_matmul_workspace(&spec->shape.target) + batch * spec->feeders * DP_FEEDER_SLOTS;
    dp_memory_needs needs = {.workspace = besides, .total = besides};
    block_list blocks = blocks_of(spec, &absent, &needs);
    for (int i = 0; i < DP_COUNT(blocks.at); i++) {
        *blocks.at[i].counted_in += blocks.at[i].bytes;
        needs.total += blocks.at[i].bytes;
    }
    dp_arena_plan_free(&absent.plan);
    return needs;
}

static dp_status allocate_all(dp_replica *r, const dp_replica_spec *spec, dp_error *err) {
    dp_memory_needs unused;
    block_list blocks = blocks_of(spec, r, &unused);
    for (const block *b = blocks.at; b < blocks.at + DP_COUNT(blocks.at); b++) {
        if (b->bytes == 0)
            continue;
        void *data = NULL;
        DP_TRY(dp_device_alloc(r->device, DP_MEMORY_DEVICE, b->bytes, b->what, &data, err));
        memcpy(b->pointer, (const void *)&data, sizeof data);
        /* Scratch memory is left alone, so that the simulator sees a read before a write. */
        if (data != r->arena && data != r->workspace)
            dp_device_zero(r->device, data, b->bytes);
    }
    return DP_OK;
}

static dp_status upload(dp_replica *r, void *to, const void *from, int64_t bytes, dp_error *err) {
    void *pinned = NULL;
    DP_TRY(dp_device_alloc(r->device, DP_MEMORY_PINNED, bytes, "starting", &pinned, err));
    memcpy(pinned, from, (size_t)bytes);
    dp_device_copy(r->device, DP_STREAM_COMPUTE, DP_TO_DEVICE, to, pinned, bytes);
    dp_status status = dp_device_drain(r->device, err);
    dp_device_free(r->device, DP_MEMORY_PINNED, pinned);
    return status;
}

/* Weight decay is for matrices, not for biases and gains. */
static dp_status upload_decay_flags(dp_replica *r, dp_error *err) {
    int64_t count = r->layout->count / DP_PARAM_BLOCK;
    uint8_t *flags = DP_NEW_ARRAY(uint8_t, count);
    for (int i = 0; i < r->graph->param_count; i++) {
        const dp_param_info *param = &r->graph->params[i];
        if (!param->is_frozen)
            memset(flags + r->layout->offsets[i] / DP_PARAM_BLOCK, param->rows > 0,
                   (size_t)dp_ceil_div(dp_param_size(param), DP_PARAM_BLOCK));
    }
    dp_status status = upload(r, r->decayed, flags, count, err);
    free(flags);
    return status;
}

static dp_status upload_angles(dp_replica *r, int64_t positions, dp_error *err) {
    int64_t count = positions * r->graph->rotated_size;
    float *angles = DP_NEW_ARRAY(float, count);
    dp_graph_fill_angles(r->graph, positions, angles);
    dp_status status = upload(r, r->angles, angles, count * (int64_t)sizeof(float), err);
    free(angles);
    return status;
}

dp_status dp_replica_set_scaler(dp_replica *r, dp_scaler scaler, dp_error *err) {
    return upload(r, &r->totals->scaler, &scaler, sizeof scaler, err);
}

dp_status dp_replica_create(dp_replica *r, dp_device *device, const dp_replica_spec *spec,
                            dp_error *err) {
    *r = (dp_replica){.device = device,
                      .graph = spec->graph,
                      .layout = spec->layout,
                      .shape = spec->shape,
                      .shard = spec->shard,
                      .exact = spec->exact,
                      .plan = dp_arena_plan_make(spec->graph, &spec->shape)};
    DP_TRY(allocate_all(r, spec, err));
    if (r->decayed)
        DP_TRY(upload_decay_flags(r, err));
    if (r->angles)
        DP_TRY(upload_angles(r, positions_of(spec), err));
    return dp_replica_set_scaler(r, (dp_scaler){.scale = 1}, err);
}

void dp_replica_destroy(dp_replica *r) {
    void *blocks[] = {r->weights,      r->gradients,  r->moments[0], r->moments[1],
                      r->half_weights, r->decayed,    r->arena,      r->workspace,
                      r->totals,       r->fixed_sums, r->angles};
    for (int i = 0; i < DP_COUNT(blocks); i++)
        dp_device_free(r->device, DP_MEMORY_DEVICE, blocks[i]);
    dp_arena_plan_free(&r->plan);
    *r = (dp_replica){0};
}

void dp_replica_initialise(dp_replica *r, uint64_t seed) {
    dp_device *device = r->device;
    for (int i = 0; i < r->graph->tensor_count; i++) {
        const dp_tensor_info *tensor = &r->graph->tensors[i];
        dp_fill_args fill = {
            .count = dp_tensor_size(tensor),
            .key = dp_random_named(dp_random(seed, DP_RANDOM_WEIGHTS), tensor->name),
            .mean = r->graph->params[tensor->param].mean,
            .deviation = r->graph->params[tensor->param].deviation,
            .out = r->weights + dp_tensor_offset(r->layout, tensor),
        };
        device->kernels.fill(device, &fill);
    }
    dp_replica_refresh(r);
}

static void convert_weights(const dp_replica *r, int64_t count) {
    dp_device *device = r->device;
    if (r->half_weights)
        device->kernels.convert(device,
                                &(dp_map_args){r->shape.dtype, count, r->weights, r->half_weights});
}

void dp_replica_refresh(const dp_replica *r) {
    convert_weights(r, dp_weight_count(r->layout));
}

void dp_replica_refresh_trained(const dp_replica *r) {
    convert_weights(r, r->layout->count);
}

dp_pass dp_replica_pass(const dp_replica *r, dp_batch batch, dp_batch_size size) {
    dp_pass pass = {
        .device = r->device,
        .graph = r->graph,
        .layout = r->layout,
        .plan = &r->plan,
        .arena = r->arena,
        .workspace = r->workspace,
        .master_weights = r->weights,
        .weights = r->half_weights ? r->half_weights : r->weights,
        .gradients = r->gradients,
        .angles = r->angles,
        .loss_scale = &r->totals->scaler.scale,
        .loss_sum = &r->totals->summed.loss,
        .mark_sum = &r->totals->summed.mark,
        .exact = r->exact,
        .shape = r->shape,
        .batch = batch,
    };
    pass.shape.samples = size.samples;
    pass.shape.length = size.length;
    return pass;
}

int dp_slice_count(const dp_replica *r) {
    return dp_is_sharded(r) ? r->layout->bucket_count : 1;
}

dp_slice dp_slice_at(const dp_replica *r, int index) {
    if (!dp_is_sharded(r))
        return (dp_slice){0, r->layout->used, 0};
    const dp_bucket *bucket = &r->layout->buckets[index];
    int64_t count = bucket->count / r->shard.count;
    return (dp_slice){bucket->start + r->shard.index * count, count,
                      bucket->start / r->shard.count};
}
