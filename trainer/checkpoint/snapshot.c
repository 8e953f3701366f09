#include "trainer/checkpoint/snapshot.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "common/alloc.h"

static int64_t bytes_for(const dp_layout *layout, int slots) {
    return (layout->frozen + (1 + slots) * layout->used) * (int64_t)sizeof(float);
}

int64_t dp_snapshot_bytes(const dp_replica_spec *spec) {
    return bytes_for(spec->layout, spec->slots.count);
}

dp_status dp_snapshot_create(dp_snapshot *s, const dp_replica *r, dp_error *err) {
    s->layout = r->layout;
    s->bytes = bytes_for(r->layout, r->slots.count);
    DP_TRY(dp_device_alloc(r->device, DP_MEMORY_PINNED, s->bytes, "checkpoints", &s->block, err));
    float *next = s->block;
    for (dp_param_role role = 0; role < DP_PARAM_ROLES; role++) {
        s->weights[role] = next;
        next += dp_layout_used(r->layout, role);
    }
    dp_weights_list(r, s->weights, &s->tensors[DP_CONTENT_WEIGHTS]);
    for (int slot = 0; slot < r->slots.count; slot++) {
        s->optimizer_state[slot] = next + slot * r->layout->used;
        dp_slot_list(r, slot, s->optimizer_state[slot], &s->tensors[DP_CONTENT_OPTIMIZER]);
    }
    return DP_OK;
}

void dp_snapshot_destroy(dp_snapshot *s, dp_device *device) {
    for (dp_contents kind = 0; kind < DP_CONTENT_KINDS; kind++)
        dp_tensor_list_free(&s->tensors[kind]);
    dp_device_free(device, DP_MEMORY_PINNED, s->block);
    *s = (dp_snapshot){0};
}

/* Only large blocks are worth giving back, and those are aligned to a huge page. */
void dp_snapshot_discard(dp_snapshot *s) {
    const int64_t huge_page = 2 * DP_MIB;
    if (s->is_taken && s->bytes >= huge_page)
        madvise(s->block, (size_t)(s->bytes / huge_page * huge_page), MADV_DONTNEED);
    s->is_taken = false;
}

static dp_status gather_slot(const dp_replica *r, dp_reducer *reducer, int slot, dp_error *err) {
    dp_slot_copy_slices(r, slot, true);
    for (int i = 0; i < r->layout->bucket_count; i++) {
        const dp_bucket *bucket = &r->layout->buckets[i];
        DP_TRY(dp_reducer_start(reducer, DP_ALL_GATHER, r->gradients + bucket->start, bucket->count,
                                DP_F32, err));
    }
    return dp_reducer_finish(reducer, err);
}

/* The ranks that only help to gather have nowhere to copy to. */
static void copy_out(const dp_replica *r, float *to, const float *from, int64_t count) {
    if (to && count > 0)
        dp_device_copy(r->device, DP_STREAM_COMPUTE, DP_TO_HOST, to, from,
                       count * (int64_t)sizeof(float));
}

dp_status dp_snapshot_take(dp_snapshot *s, const dp_replica *r, dp_reducer *reducer,
                           dp_error *err) {
    s->is_taken = true;
    for (dp_param_role role = 0; role < DP_PARAM_ROLES; role++)
        copy_out(r, s->weights[role], r->weights[role].fp32, dp_layout_used(r->layout, role));
    for (int slot = 0; slot < r->slots.count; slot++) {
        if (dp_is_sharded(r))
            DP_TRY(gather_slot(r, reducer, slot, err));
        copy_out(r, s->optimizer_state[slot], dp_slot_whole(r, slot), r->layout->used);
    }
    return dp_is_sharded(r) ? dp_reducer_drain(reducer, err) : dp_device_drain(r->device, err);
}

static dp_status checksum_weights(const dp_replica *r, dp_checksums *out, dp_error *err) {
    dp_replica_checksum(r);
    dp_device_copy(r->device, DP_STREAM_COMPUTE, DP_TO_HOST, out, &r->totals->checksums,
                   sizeof *out);
    return dp_device_drain(r->device, err);
}

static bool are_equal(dp_checksums a, dp_checksums b) {
    return memcmp(a.by_role, b.by_role, sizeof a.by_role) == 0;
}

static dp_status drifted(int rank, int other, dp_error *err) {
    return dp_fail(err, DP_FAULT,
                   "the weights of ranks %d and %d have drifted apart, so they were not saved; "
                   "suspect their memory or the link between them",
                   rank, other);
}

dp_status dp_peers_checksum(dp_group *group, const dp_replica *replica, dp_checksums *checksum,
                            dp_error *err) {
    *checksum = (dp_checksums){0};
    if (group->rank != 0)
        DP_TRY(dp_group_fail_alone(group, checksum_weights(replica, checksum, err)));
    dp_checksums *all = DP_NEW_ARRAY(dp_checksums, group->size);
    dp_status status = dp_group_gather(group, checksum, sizeof *checksum, all, err);
    for (int rank = 1; status == DP_OK && rank < group->size; rank++) {
        *checksum = all[1];
        status = are_equal(all[rank], all[1]) ? DP_OK : drifted(1, rank, err);
    }
    free(all);
    return status;
}

dp_status dp_snapshot_compare(const dp_snapshot *s, dp_checksums peers_checksum, dp_error *err) {
    dp_checksums own = {0};
    for (dp_param_role role = 0; role < DP_PARAM_ROLES; role++) {
        const int64_t run = 1024, count = dp_layout_used(s->layout, role);
        for (int64_t at = 0; at < count; at += run)
            own.by_role[role] +=
                dp_checksum_run(s->weights[role] + at, (uint32_t)dp_min(run, count - at), at);
    }
    return are_equal(own, peers_checksum) ? DP_OK : drifted(0, 1, err);
}
