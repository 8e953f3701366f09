#include "trainer/checkpoint/snapshot.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "common/alloc.h"
#include "common/stop.h"
#include "kernels/ops/exact.h"

enum { BOUNCE_FLOATS = 4 << 20 };

static int moment_count(const dp_replica *r) {
    return (r->moments[0] != NULL) + (r->moments[1] != NULL);
}

/* Between steps the gradients' buffer is free, so that is where a sharded moment is whole. */
static float *whole_moment(const dp_replica *r, int moment) {
    return dp_is_sharded(r) ? r->gradients : r->moments[moment];
}

/* The replica's own buffers, on the device, as each file names them. */
static dp_tensor_file device_tensors(const dp_replica *r, int file) {
    dp_tensor_file tensors = {r->graph, r->layout, {{"", r->weights}}, 1};
    if (file == DP_OPTIMIZER_FILE) {
        tensors.sets[0] = (dp_tensor_set){".first_moment", whole_moment(r, 0)};
        tensors.sets[1] = (dp_tensor_set){".second_moment", whole_moment(r, 1)};
        tensors.set_count = moment_count(r);
        tensors.omits_frozen = true;
    }
    return tensors;
}

static int64_t set_size(const dp_layout *layout, int file) {
    return file == DP_MODEL_FILE ? layout->stored : layout->used;
}

static int64_t bytes_for(const dp_layout *layout, int moments) {
    return (layout->stored + moments * layout->used) * (int64_t)sizeof(float);
}

int64_t dp_snapshot_bytes(const dp_replica_spec *spec) {
    return bytes_for(spec->layout, spec->moments);
}

dp_status dp_snapshot_create(dp_snapshot *s, const dp_replica *replica, dp_error *err) {
    s->bytes = bytes_for(replica->layout, moment_count(replica));
    DP_TRY(dp_device_alloc(replica->device, DP_MEMORY_PINNED, s->bytes, "checkpoints", &s->block,
                           err));
    float *next = s->block;
    for (int file = 0; file < DP_TENSOR_FILES; file++) {
        s->files[file] = device_tensors(replica, file);
        for (int set = 0; set < s->files[file].set_count;
             set++, next += set_size(replica->layout, file))
            s->files[file].sets[set].flat = next;
    }
    return DP_OK;
}

void dp_snapshot_destroy(dp_snapshot *s, dp_device *device) {
    dp_device_free(device, DP_MEMORY_PINNED, s->block);
    *s = (dp_snapshot){0};
}

/* Only large blocks are worth it, and those start a huge page. */
void dp_snapshot_discard(dp_snapshot *s) {
    const int64_t huge_page = 2 * DP_MIB;
    if (s->is_taken && s->bytes >= huge_page)
        madvise(s->block, (size_t)(s->bytes / huge_page * huge_page), MADV_DONTNEED);
    s->is_taken = false;
}

static void copy_slices(const dp_replica *r, int moment, bool to_whole) {
    for (int i = 0; i < dp_slice_count(r); i++) {
        dp_slice slice = dp_slice_at(r, i);
        float *own = r->moments[moment] + slice.in_moments, *whole = r->gradients + slice.start;
        dp_device_copy(r->device, DP_STREAM_COMPUTE, DP_WITHIN_DEVICE, to_whole ? whole : own,
                       to_whole ? own : whole, slice.count * (int64_t)sizeof(float));
    }
}

static dp_status gather_moment(const dp_replica *r, dp_reducer *reducer, int moment,
                               dp_error *err) {
    copy_slices(r, moment, true);
    for (int i = 0; i < r->layout->bucket_count; i++) {
        const dp_bucket *bucket = &r->layout->buckets[i];
        DP_TRY(dp_reducer_start(reducer, DP_ALL_GATHER, r->gradients + bucket->start, bucket->count,
                                DP_F32, err));
    }
    return dp_reducer_finish(reducer, err);
}

static void copy_out(const dp_snapshot *s, int file, int set, const dp_replica *r,
                     const float *from) {
    if (s->block)
        dp_device_copy(r->device, DP_STREAM_COMPUTE, DP_TO_HOST, s->files[file].sets[set].flat,
                       from, set_size(r->layout, file) * (int64_t)sizeof(float));
}

dp_status dp_snapshot_take(dp_snapshot *s, const dp_replica *r, dp_reducer *reducer,
                           dp_error *err) {
    s->is_taken = true;
    copy_out(s, DP_MODEL_FILE, 0, r, r->weights);
    for (int moment = 0; moment < moment_count(r); moment++) {
        if (dp_is_sharded(r))
            DP_TRY(gather_moment(r, reducer, moment, err));
        copy_out(s, DP_OPTIMIZER_FILE, moment, r, whole_moment(r, moment));
    }
    return dp_is_sharded(r) ? dp_reducer_drain(reducer, err) : dp_device_drain(r->device, err);
}

static dp_status checksum_weights(const dp_replica *r, uint64_t *out, dp_error *err) {
    dp_checksum_args args = {r->layout->stored, r->weights, &r->totals->checksum, r->workspace};
    r->device->kernels.checksum(r->device, &args);
    dp_device_copy(r->device, DP_STREAM_COMPUTE, DP_TO_HOST, out, args.checksum, sizeof *out);
    return dp_device_drain(r->device, err);
}

static dp_status drifted(int rank, int other, dp_error *err) {
    return dp_fail(err, DP_FAULT,
                   "the weights of ranks %d and %d have drifted apart, so they were not saved; "
                   "suspect their memory or the link between them",
                   rank, other);
}

dp_status dp_peers_checksum(dp_group *group, const dp_replica *replica, uint64_t *checksum,
                            dp_error *err) {
    *checksum = 0;
    if (group->rank != 0)
        DP_TRY(dp_group_fail_alone(group, checksum_weights(replica, checksum, err)));
    uint64_t *all = DP_NEW_ARRAY(uint64_t, group->size);
    dp_status status = dp_group_gather(group, checksum, sizeof *checksum, all, err);
    for (int rank = 1; status == DP_OK && rank < group->size; rank++) {
        *checksum = all[1];
        status = all[rank] == all[1] ? DP_OK : drifted(1, rank, err);
    }
    free(all);
    return status;
}

dp_status dp_snapshot_compare(const dp_snapshot *s, uint64_t peers_checksum, dp_error *err) {
    const dp_tensor_file *model = &s->files[DP_MODEL_FILE];
    const int64_t run = 1024, count = model->layout->stored;
    uint64_t checksum = 0;
    for (int64_t at = 0; at < count; at += run)
        checksum +=
            dp_checksum_run(model->sets[0].flat + at, (uint32_t)dp_min(run, count - at), at);
    return checksum == peers_checksum ? DP_OK : drifted(0, 1, err);
}

typedef struct {
    dp_group *group;
    dp_replica *replica;
    float *bounce;
    dp_safetensors file;
    dp_status status; /* This rank's, until the next agreement. */
} restoring;

/* What was frozen then has no moments in the file, and starts without any. */
static dp_status read_piece(restoring *r, const dp_tensor_info *info, const char *suffix,
                            int64_t first, int64_t count, dp_error *err) {
    if (!*suffix || dp_safetensors_has(&r->file, info, suffix))
        return dp_safetensors_read(&r->file, info, suffix, first, count, r->bounce, err);
    memset(r->bounce, 0, (size_t)count * sizeof(float));
    return DP_OK;
}

static dp_status restore_tensor(restoring *r, const dp_tensor_info *info, dp_tensor_set to,
                                dp_error *err) {
    dp_device *device = r->replica->device;
    for (int64_t done = 0; done < dp_tensor_size(info); done += BOUNCE_FLOATS) {
        int64_t count = dp_min(BOUNCE_FLOATS, dp_tensor_size(info) - done);
        int bytes = (int)count * (int)sizeof(float);
        if (r->status == DP_OK && r->group->rank == 0)
            r->status = read_piece(r, info, to.suffix, done, count, err);
        DP_TRY(dp_group_agree(r->group, r->status == DP_OK ? dp_stop_check(err) : r->status, err));
        DP_TRY(dp_group_broadcast(r->group, 0, r->bounce, bytes, err));
        dp_device_copy(device, DP_STREAM_COMPUTE, DP_TO_DEVICE,
                       to.flat + dp_tensor_offset(r->replica->layout, info) + done, r->bounce,
                       bytes);
        r->status = dp_device_drain(device, err);
    }
    return DP_OK;
}

static dp_status restore_file(restoring *r, const char *checkpoint, int file, dp_error *err) {
    dp_tensor_file to = device_tensors(r->replica, file);
    if (r->status == DP_OK && r->group->rank == 0 && to.set_count > 0) {
        char *path = dp_format("%s/%s", checkpoint, dp_tensor_file_names[file]);
        dp_safetensors_close(&r->file);
        r->status = dp_safetensors_open(&r->file, path, err);
        free(path);
    }
    for (int set = 0; set < to.set_count; set++) {
        for (int i = 0; i < to.graph->tensor_count; i++) {
            if (dp_file_has_tensor(&to, &to.graph->tensors[i]))
                DP_TRY(restore_tensor(r, &to.graph->tensors[i], to.sets[set], err));
        }
        if (file == DP_OPTIMIZER_FILE && dp_is_sharded(r->replica))
            copy_slices(r->replica, set, false);
    }
    return DP_OK;
}

dp_status dp_replicas_restore(dp_group *group, dp_replica *replica, const char *checkpoint,
                              dp_error *err) {
    restoring r = {.group = group, .replica = replica};
    int64_t bounce_bytes = dp_min(BOUNCE_FLOATS, replica->layout->stored) * (int64_t)sizeof(float);
    r.status = dp_device_alloc(replica->device, DP_MEMORY_PINNED, bounce_bytes, "resuming",
                               &r.bounce, err);
    dp_status status = DP_OK;
    for (int file = 0; status == DP_OK && file < DP_TENSOR_FILES; file++)
        status = restore_file(&r, checkpoint, file, err);
    dp_replica_refresh(replica);
    dp_safetensors_close(&r.file);
    if (!group->broken) /* Or a broadcast may still be writing to it. */
        dp_device_free(replica->device, DP_MEMORY_PINNED, r.bounce);
    return status == DP_OK ? dp_group_agree(group, r.status, err) : status;
}
