/* This process's requests to stop or to save. Signal handlers and any thread may make them. */
#pragma once

#include "common/error.h"

/* `why` is DP_PREEMPTED or DP_STOPPED. A request is never withdrawn, and the user's wins. */
void dp_stop_request(dp_status why);
/* Returns DP_OK until there is a request. */
dp_status dp_stop_requested(void);
/* When the first request came, on dp_now's clock. */
double dp_stop_requested_at(void);
/* Work that has nothing to lose yet calls this. It returns a request as a failure. */
dp_status dp_stop_check(dp_error *err);

void dp_save_request(void);
/* Whether there was a request since the last call. */
bool dp_save_take_request(void);
