/* Whose a mirror is. A start that finds no checkpoint names its run after its own settings, so the
 * run that it would have resumed has another id if that was made longer since, say. The two are
 * one run all the same, and the mirror is told so, since the settings may change again. */
#pragma once

#include "trainer/checkpoint/mirror/listing.h"

/* Fails with DP_BAD_INPUT if another run owns the mirror, and says how to keep either. Each id that
 * `kinship` accepts is joined to the start's in the listing, and with `writes` on the mirror. */
dp_status dp_owner_confirm(const dp_rclone *rclone, dp_kinship kinship, const dp_start_id *start,
                           bool writes, dp_listing *listing, dp_error *err);
