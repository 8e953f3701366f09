/* A thread that reads this rank's micro-batches, in order, into a ring of host blocks. It makes no
 * device or MPI call. */
#pragma once

#include "trainer/batch.h"
#include "trainer/data/split.h"

enum { DP_LOADER_SLOTS = 4 };

typedef struct dp_loader dp_loader;

typedef struct {
    const dp_split *split;
    dp_sampler sampler;
    int64_t last_step;
    dp_batch_format format;
} dp_loader_options;

/* The largest micro-batch. */
static inline dp_batch_size dp_loader_capacity(const dp_loader_options *options) {
    return (dp_batch_size){options->sampler.micro_batch, options->split->length};
}

/* `ring` holds DP_LOADER_SLOTS blocks of that capacity. */
dp_status dp_loader_start(const dp_loader_options *options, void *ring, dp_loader **out,
                          dp_error *err);
/* Accepts NULL. False if the thread is stuck in a read: it is abandoned, and the ring must stay. */
bool dp_loader_stop(dp_loader *loader);
/* The next micro-batch, which stays untouched until it is released; or 0 samples if it is not read
 * within a moment. */
dp_status dp_loader_take(dp_loader *loader, const void **block, dp_batch_size *size, dp_error *err);
/* Gives back the oldest micro-batch that was taken. */
void dp_loader_release(dp_loader *loader);
