/* Watches a cloud's metadata service for the notice that this machine is about to be taken. */
#pragma once

#include "common/error.h"

typedef enum { DP_CLOUD_AUTO, DP_CLOUD_NONE, DP_CLOUD_AWS, DP_CLOUD_GCP, DP_CLOUD_AZURE } dp_cloud;

typedef struct dp_notice dp_notice;

/* Starts a thread that polls, and calls dp_stop_request(DP_PREEMPTED) on a notice. `endpoint`
 * replaces the provider's address unless it is NULL. It returns without waiting for any answer. */
dp_status dp_notice_start(dp_cloud cloud, const char *endpoint, dp_notice **out, dp_error *err);
/* Returns promptly, even in the middle of a request. Accepts NULL. */
void dp_notice_stop(dp_notice *notice);
/* The provider's time from notice to kill, in seconds; 0 for DP_CLOUD_NONE. */
double dp_notice_grace(dp_cloud cloud);
