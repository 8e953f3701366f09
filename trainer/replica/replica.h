/* One rank's whole copy of the model on its device, with all the memory that a step needs. */
#pragma once

#include "trainer/formats/safetensors.h"
#include "trainer/graph/pass.h"

/* What a rank asks of all the others. Each is 0 or 1, and a count once it is summed. */
typedef struct {
    double cancel; /* This rank left micro-batches out, so the step must change nothing. */
    double preempted, stopped;
    double save;
} dp_votes;

typedef struct {
    uint64_t by_role[DP_PARAM_ROLES];
} dp_checksums;

/* What a step or an evaluation leaves for the host to read. Each starts by zeroing all but the
 * scaler. */
typedef struct {
    struct {
        double loss, metrics[DP_MOST_METRICS];
        double overflow; /* It is not 0 if a gradient was too large for fixed point. */
        dp_votes votes;
    } summed; /* These are summed over all ranks, as an array of doubles. */
    dp_squares squares;
    dp_verdict verdict;
    dp_checksums checksums; /* The weights' checksums are taken when a save asks for them. */
    dp_scaler scaler;
} dp_totals;

/* The part of every bucket whose optimizer state a rank keeps. Zeroed, it keeps all. */
typedef struct {
    int index, count;
} dp_shard;

/* What an optimizer keeps for each trained weight, as one FP32 number a slot. */
typedef struct {
    int count;
    const char *names[DP_MOST_SLOTS]; /* A checkpoint appends them to the tensors' names. */
} dp_slots;

/* What a replica's size depends on. Borrows the graph and the layout. */
typedef struct {
    const dp_graph *graph;
    const dp_layout *layout;
    /* It has the largest micro-batch. A forward-only replica has no gradients. */
    dp_pass_shape shape;
    dp_slots slots;
    bool exact; /* Gradients are summed in fixed point. */
    dp_shard shard;
    dp_dtype feature_type;
    int feeders;       /* Training has one feeder of micro-batches, and validation another. */
    int64_t positions; /* It is set if a sample can be continued past the shape's length. */
} dp_replica_spec;

/* Starts zeroed. */
typedef struct {
    dp_device *device;
    const dp_graph *graph;
    const dp_layout *layout;
    dp_pass_shape shape;
    dp_shard shard;
    dp_slots slots;
    bool exact;
    dp_arena_plan plan;

    /* Device memory. The flat buffers follow the layout, and their padding stays zero. */
    dp_weight_buffers weights[DP_PARAM_ROLES];
    float *gradients, *unused_gradients;
    /* There is one for each slot, which holds only this rank's slices, end to end. */
    float *optimizer_state[DP_MOST_SLOTS];
    int64_t *fixed_sums; /* NULL unless exact. */
    uint8_t *decayed;
    float *angles; /* NULL without rotary positions. */
    char *arena;
    void *workspace;
    dp_totals *totals;

    void **allocations; /* All of the above, to be freed. */
    int allocation_count;
} dp_replica;

/* Bytes of device memory. */
typedef struct {
    int64_t weights, gradients, exact_sums, optimizer, activations, workspace;
    int64_t total;
} dp_memory_needs;

static inline dp_batch_size dp_replica_capacity(const dp_replica_spec *spec) {
    return (dp_batch_size){spec->shape.samples, spec->shape.length};
}

/* Needs no device. It includes what the matrix library and the feeders allocate. */
dp_memory_needs dp_replica_needs(const dp_replica_spec *spec);
/* Allocates and zeroes. The caller destroys the replica, also on failure. */
dp_status dp_replica_create(dp_replica *replica, dp_device *device, const dp_replica_spec *spec,
                            dp_error *err);
/* The device must be idle. */
void dp_replica_destroy(dp_replica *replica);
/* Draws each tensor from the seed and its own name, so no rank needs to send any. */
void dp_replica_initialise(dp_replica *replica, uint64_t seed);
/* These bring the 16-bit copy up to date after FP32 weights were set: all, or one role's. */
void dp_replica_refresh(const dp_replica *replica);
void dp_replica_refresh_role(const dp_replica *replica, dp_param_role role);
/* Enqueues the checksums of the FP32 weights. A role that has no weights keeps its 0. */
void dp_replica_checksum(const dp_replica *replica);
/* Appends the weights as they lie in `buffers`, which follow the layout and may be anywhere. */
void dp_weights_list(const dp_replica *replica, float *const buffers[DP_PARAM_ROLES],
                     dp_tensor_list *list);
/* All the FP32 weights on the device, in the graph's order. The caller frees the list. */
dp_tensor_list dp_replica_weights(const dp_replica *replica);
/* Blocks until it is on the device. A new replica's scale is 1. */
dp_status dp_replica_set_scaler(dp_replica *replica, dp_scaler scaler, dp_error *err);
/* A forward pass, which the caller may turn into another kind. */
dp_pass dp_replica_pass(const dp_replica *replica, dp_batch batch, dp_batch_size size);

/* A range of the flat buffers that this rank updates: all, or its shard of one bucket. */
typedef struct {
    int64_t start, count;
    int64_t in_state; /* Where it starts in the optimizer's state. */
} dp_slice;

static inline bool dp_is_sharded(const dp_replica *replica) {
    return replica->shard.count > 1;
}

int dp_slice_count(const dp_replica *replica);
dp_slice dp_slice_at(const dp_replica *replica, int index);

/* Where a slot of the optimizer's state is whole while it is saved or restored. Under sharding that
 * is the gradients' buffer, which is free between steps. */
static inline float *dp_slot_whole(const dp_replica *replica, int slot) {
    return dp_is_sharded(replica) ? replica->gradients : replica->optimizer_state[slot];
}

/* Under sharding, copies this rank's slices of a slot to dp_slot_whole, or back. */
void dp_slot_copy_slices(const dp_replica *replica, int slot, bool to_whole);
/* Appends a slot's tensors as they lie in `whole`, which follows the layout. */
void dp_slot_list(const dp_replica *replica, int slot, float *whole, dp_tensor_list *list);
