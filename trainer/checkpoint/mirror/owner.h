/* Decides which run owns a mirror. A start that finds no checkpoint derives its run's id from its
 * own settings. If those have changed, as when the run was made longer, the mirror knows the same
 * run under another id. The start then records on the mirror that the two ids are one run, since
 * the settings may change again. */
#pragma once

#include "trainer/checkpoint/mirror/listing.h"

/* Fails with DP_BAD_INPUT if another run owns the mirror, and says how to keep either. Each id that
 * `same_run` accepts is joined to the start's in the listing, and with `writes` on the mirror
 * too. */
dp_status dp_owner_confirm(const dp_rclone *rclone, dp_same_run_check same_run,
                           const dp_start_id *start, bool writes, dp_listing *listing,
                           dp_error *err);
