/* One rank's whole copy of the model on its device, with all the memory that a step needs. */
#pragma once

#include "trainer/graph/pass.h"

/* What a rank asks of all the others. Each is 0 or 1, and a count once it is summed. */
typedef struct {
    double cancel; /* This rank left micro-batches out, so the step must change nothing. */
    double preempted, stopped;
    double save;
} dp_votes;

/* What a step or an evaluation leaves for the host to read. Each starts by zeroing all but the
 * scaler. */
typedef struct {
    struct {
        double loss, mark;
        double overflow; /* Of the fixed-point gradients. */
        dp_votes votes;
    } summed; /* Over all ranks, as an array of doubles. */
    dp_squares squares;
    dp_verdict verdict;
    uint64_t checksum; /* Of the weights, when a save asks for it. */
    dp_scaler scaler;
} dp_totals;

/* The part of every bucket whose optimizer state a rank keeps. Zeroed, it keeps all. */
typedef struct {
    int index, count;
} dp_shard;

/* What a replica's size depends on. Borrows the graph and the layout. */
typedef struct {
    const dp_graph *graph;
    const dp_layout *layout;
    dp_pass_shape shape; /* With the largest micro-batch. Forward only, it has no gradients. */
    int moments;
    bool exact; /* Gradients are summed in fixed point. */
    dp_shard shard;
    dp_row_form form;
    int feeders;       /* Of micro-batches: one for training and one for validation. */
    int64_t positions; /* If a sample can be continued past the shape's length. */
} dp_replica_spec;

/* Starts zeroed. */
typedef struct {
    dp_device *device;
    const dp_graph *graph;
    const dp_layout *layout;
    dp_pass_shape shape;
    dp_shard shard;
    bool exact;
    dp_arena_plan plan;

    /* Device memory. The flat buffers follow the layout, and their padding stays zero. */
    float *weights, *gradients;
    float *moments[2];   /* The second is NULL for SGD. They hold only the slices, end to end. */
    void *half_weights;  /* NULL in fp32. */
    int64_t *fixed_sums; /* NULL unless exact. */
    uint8_t *decayed;
    float *angles; /* NULL without rotary positions. */
    char *arena;
    void *workspace;
    dp_totals *totals;
} dp_replica;

/* Bytes of device memory. */
typedef struct {
    int64_t weights, gradients, exact_sums, optimizer, activations, workspace;
    int64_t total;
} dp_memory_needs;

/* Needs no device. It includes what the matrix library and the feeders allocate. */
dp_memory_needs dp_replica_needs(const dp_replica_spec *spec);
/* Allocates and zeroes. The caller destroys the replica, also on failure. */
dp_status dp_replica_create(dp_replica *replica, dp_device *device, const dp_replica_spec *spec,
                            dp_error *err);
/* The device must be idle. */
void dp_replica_destroy(dp_replica *replica);
/* Draws each tensor from the seed and its own name, so no rank needs to send any. */
void dp_replica_initialise(dp_replica *replica, uint64_t seed);
/* Brings the compute copy up to date after the FP32 weights were set: all, or the trained ones. */
void dp_replica_refresh(const dp_replica *replica);
void dp_replica_refresh_trained(const dp_replica *replica);
/* Blocks until it is on the device. A new replica's scale is 1. */
dp_status dp_replica_set_scaler(dp_replica *replica, dp_scaler scaler, dp_error *err);
/* For the caller to complete. */
dp_pass dp_replica_pass(const dp_replica *replica, dp_batch batch, dp_batch_size size);

/* A range of the flat buffers that this rank updates: all, or its shard of one bucket. */
typedef struct {
    int64_t start, count;
    int64_t in_moments;
} dp_slice;

static inline bool dp_is_sharded(const dp_replica *replica) {
    return replica->shard.count > 1;
}

int dp_slice_count(const dp_replica *replica);
dp_slice dp_slice_at(const dp_replica *replica, int index);
