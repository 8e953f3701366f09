#include "trainer/replica/load.h"

#include "common/stop.h"

enum { PIECE_FLOATS = 4 << 20 };

typedef struct {
    dp_group *group;
    dp_device *device;
    dp_tensor_source from;
    float *piece;     /* Pinned. */
    dp_status status; /* This is the rank's own status, until the ranks next agree on one. */
} loading;

static dp_status load_tensor(loading *l, const dp_named_tensor *to, int index, dp_error *err) {
    for (int64_t done = 0; done < dp_shape_size(to->shape); done += PIECE_FLOATS) {
        int64_t count = dp_min(PIECE_FLOATS, dp_shape_size(to->shape) - done);
        int bytes = (int)count * (int)sizeof(float);
        if (l->status == DP_OK && l->group->rank == 0)
            l->status = l->from.read(l->from.context, index, done, count, l->piece, err);
        DP_TRY(dp_group_agree(l->group, l->status == DP_OK ? dp_stop_check(err) : l->status, err));
        DP_TRY(dp_group_broadcast(l->group, 0, l->piece, bytes, err));
        dp_device_copy(l->device, DP_STREAM_COMPUTE, DP_TO_DEVICE, (float *)to->data + done,
                       l->piece, bytes);
        l->status = dp_device_drain(l->device, err);
    }
    return DP_OK;
}

dp_status dp_tensors_load(dp_group *group, dp_device *device, const dp_tensor_list *to,
                          dp_tensor_source from, dp_error *err) {
    loading l = {group, device, from};
    int64_t bytes = dp_min(PIECE_FLOATS * (int64_t)sizeof(float), dp_tensor_list_bytes(to));
    l.status = dp_device_alloc(device, DP_MEMORY_PINNED, bytes, "loading weights", &l.piece, err);
    dp_status status = DP_OK;
    for (int i = 0; status == DP_OK && i < to->count; i++)
        status = load_tensor(&l, &to->items[i], i, err);
    if (!group->broken) /* In a broken group, a broadcast may still be writing to the piece. */
        dp_device_free(device, DP_MEMORY_PINNED, l.piece);
    return status == DP_OK ? dp_group_agree(group, l.status, err) : status;
}
