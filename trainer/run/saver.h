/* When and how a run saves. Every rank calls these; rank 0 does the writing. */
#pragma once

#include "trainer/checkpoint/data_check.h"
#include "trainer/checkpoint/writer.h"
#include "trainer/options.h"
#include "trainer/run/monitor.h"

/* Starts zeroed, and borrows what it points to. */
typedef struct {
    dp_group *group;
    const dp_train_options *options;
    dp_start *start;
    dp_replica *replica;
    dp_reducer *reducer;
    dp_monitor *monitor;
    dp_sampler sampler;
    dp_checksums *checksum; /* Pinned. */
    dp_data_check data;

    /* Only rank 0 uses the fields from here on. */
    dp_snapshot snapshot;
    dp_writer *writer;
    double snapshot_at, looked_at;
    int64_t looks_in_vain; /* This many looks in a row have found the run folder's files missing. */
    /* This disk keeps that many checkpoints, which may be fewer than the config asks. */
    int64_t keep;
    bool is_amended; /* The newest checkpoint has a newer hash of the data than its upload has. */
    bool warned_of_move;
    bool metrics_failed, warned_of_waiting, warned_of_grace, warned_of_stall;
} dp_saver;

/* The point between two steps that training has reached, which a checkpoint records. */
typedef struct {
    int64_t step;
    bool evaluation_pending;
    dp_scaler scaler;
} dp_save_point;

/* Call it once the fields above `checksum` are set. The caller destroys the saver, also on
 * failure. */
dp_status dp_saver_allocate(dp_saver *saver, dp_error *err);
/* For rank 0, once the run folder and the metrics are open. */
dp_status dp_saver_start(dp_saver *saver, dp_error *err);
void dp_saver_destroy(dp_saver *saver);

/* Whether the step's number calls for a save; the same on every rank. */
bool dp_saver_is_due_after(const dp_saver *saver, int64_t step);
/* Call it once a step. On rank 0 it requests a save when the clock or a deletion calls for one, and
 * fails alone if the writer has found that the replicas differ. */
dp_status dp_saver_watch(dp_saver *saver, dp_error *err);

/* These are collective, with no step in flight. Each fails, and saves nothing, if the run folder is
 * gone or the training data is not the run's. */

/* Before the first step: begins to hash the training data. */
dp_status dp_saver_check_data(dp_saver *saver, dp_data_source *source, dp_error *err);
/* Pauses for the snapshot only. A write that fails warns, and is tried again later. */
dp_status dp_saver_save(dp_saver *saver, dp_save_point point, dp_error *err);
/* Saves what the time left allows, and waits for the disk and the mirror. Returns `why`, with a
 * message, unless that fails. */
dp_status dp_saver_stop(dp_saver *saver, dp_save_point point, dp_status why, dp_error *err);
/* Waits for the data's check, saves, writes model/, and waits for the disk and the mirror. A
 * request to stop during the first of these makes it a stop. */
dp_status dp_saver_finish(dp_saver *saver, dp_save_point point, dp_error *err);
