/* Puts one staged upload on the mirror, in an order that is safe to cut short at any point, and
 * prunes.
 *
 * Other starts of the run may be doing the same, and a store has no lock. So a start removes only
 * checkpoints that come after the one that it has just uploaded in the listing's order, and the
 * best one always stays. */
#pragma once

#include "trainer/checkpoint/mirror/listing.h"
#include "trainer/checkpoint/mirror/staged_upload.h"

typedef struct {
    dp_rclone rclone;
    dp_start_id start;
    dp_same_run_check same_run;
    int64_t keep, keep_every;
    int64_t damaged_model_step; /* The mirror's model of this step does not count; 0 for none. */
    bool warned_of_leader, warned_of_pruning;
} dp_uploader;

bool dp_uploader_keeps_for_good(const dp_uploader *uploader, int64_t step);
/* Once it succeeds with a model, the mirror has that model or one of a higher step. After a fault
 * it may be called again. DP_BAD_INPUT is final: the mirror is another run's, or rclone is gone. */
dp_status dp_uploader_send(dp_uploader *uploader, const dp_staged_upload *staged, dp_error *err);
