/* Puts one parcel on the mirror, in an order that is safe to cut short at any point, and prunes.
 *
 * Other starts of the run may be doing the same, and a store has no lock. So a start removes only
 * what ranks below a checkpoint that it has just put there itself, and the best one always stays.
 */
#pragma once

#include "trainer/checkpoint/mirror/listing.h"
#include "trainer/checkpoint/mirror/parcel.h"

typedef struct {
    dp_rclone rclone;
    dp_start_id start;
    dp_kinship kinship;
    int64_t keep, keep_every;
    int64_t damaged_model_step; /* The mirror's model of this step does not count; 0 for none. */
    bool warned_of_leader, warned_of_pruning;
} dp_courier;

bool dp_courier_keeps_for_good(const dp_courier *courier, int64_t step);
/* Once it succeeds with a model, the mirror has that or one of a higher step. After a fault it may
 * be called again. DP_BAD_INPUT is final: the mirror is another run's, or rclone is gone. */
dp_status dp_courier_deliver(dp_courier *courier, const dp_parcel *parcel, dp_error *err);
