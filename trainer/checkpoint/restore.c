#include "trainer/checkpoint/restore.h"

#include <stdlib.h>

#include "trainer/checkpoint/verify.h"
#include "trainer/replica/load.h"

typedef struct {
    dp_group *group;
    dp_replica *replica;
    dp_state state; /* Only rank 0 has the state, and opens the files that it lists. */
    dp_safetensors files[DP_MOST_TENSOR_FILES];

    /* What is being loaded. */
    dp_contents kind;
    dp_tensor_list tensors;
} restoring;

static dp_status open_files(restoring *r, const char *checkpoint, dp_error *err) {
    bool wants_optimizer = r->replica->optimizer_state[0] != NULL;
    dp_status status =
        dp_verify_state(&(dp_verifier){dp_group_ticker(r->group)}, checkpoint, &r->state, err);
    for (int i = 0; status == DP_OK && i < r->state.file_count; i++) {
        if (r->state.files[i].holds == DP_CONTENT_OPTIMIZER && !wants_optimizer)
            continue;
        char *path = dp_format("%s/%s", checkpoint, r->state.files[i].name);
        status = dp_safetensors_open(&r->files[i], path, err);
        free(path);
    }
    return status;
}

/* A tensor that was frozen when the checkpoint was saved has no optimizer state there, so its state
 * starts at 0. */
static dp_status read_piece(const void *context, int index, int64_t first, int64_t count,
                            float *out, dp_error *err) {
    const restoring *r = context;
    const dp_named_tensor *tensor = &r->tensors.items[index];
    for (int i = 0; i < r->state.file_count; i++) {
        if (r->state.files[i].holds == r->kind && dp_safetensors_has(&r->files[i], tensor->name))
            return dp_safetensors_read(&r->files[i], tensor->name, tensor->shape, first, count, out,
                                       err);
    }
    if (r->kind == DP_CONTENT_WEIGHTS)
        return dp_fail(err, DP_BAD_INPUT, "the checkpoint's weights lack %s", tensor->name);
    memset(out, 0, (size_t)count * sizeof(float));
    return DP_OK;
}

/* Loads r->tensors, and empties that list. */
static dp_status load(restoring *r, dp_contents kind, dp_error *err) {
    r->kind = kind;
    dp_tensor_source from = {&r->tensors, read_piece, r};
    dp_status status = dp_tensors_load(r->group, r->replica->device, &r->tensors, from, err);
    dp_tensor_list_free(&r->tensors);
    return status;
}

static dp_status load_all(restoring *r, dp_error *err) {
    const dp_replica *replica = r->replica;
    r->tensors = dp_replica_weights(replica);
    DP_TRY(load(r, DP_CONTENT_WEIGHTS, err));
    dp_replica_refresh(replica);
    for (int slot = 0; slot < replica->slots.count && replica->optimizer_state[slot]; slot++) {
        dp_slot_list(replica, slot, dp_slot_whole(replica, slot), &r->tensors);
        DP_TRY(load(r, DP_CONTENT_OPTIMIZER, err));
        if (dp_is_sharded(replica))
            dp_slot_copy_slices(replica, slot, false);
    }
    return DP_OK;
}

dp_status dp_replicas_restore(dp_group *group, dp_replica *replica, const char *checkpoint,
                              dp_error *err) {
    restoring r = {group, replica};
    dp_status status =
        dp_group_agree(group, group->rank == 0 ? open_files(&r, checkpoint, err) : DP_OK, err);
    if (status == DP_OK)
        status = load_all(&r, err);
    for (int i = 0; i < r.state.file_count; i++)
        dp_safetensors_close(&r.files[i]);
    dp_state_free(&r.state);
    return status;
}
