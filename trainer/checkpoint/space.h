/* Whether a disk has room for the saves that a run will make. */
#pragma once

#include "common/error.h"

typedef struct {
    int64_t checkpoint_bytes, model_bytes;
    int64_t keep, keep_every;
    int64_t every_steps; /* It is 0 if saves do not go by steps. */
    bool by_clock;
    /* This start trains the steps after the first, up to the last. */
    int64_t first_step, last_step;
    int64_t held; /* Checkpoints on the disk that pruning will take in their turn. */
} dp_save_plan;

typedef struct {
    int64_t least; /* The run needs this much even if the clock never calls for a save. */
    int64_t most;
} dp_room;

/* Gives the bytes that the run needs beyond what is on the disk now. */
dp_room dp_room_needed(const dp_save_plan *plan);
/* Fails if the run cannot end on this disk. If only the clock's saves would not fit, it lowers
 * `keep` until they do, and says so. It counts `held` itself. The folder need not exist. */
dp_status dp_fit_to_disk(const char *run_dir, dp_save_plan *plan, dp_error *err);
