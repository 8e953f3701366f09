/* A thread on rank 0 that follows metrics.jsonl, to write TensorBoard's and Prometheus' files and
 * to warn of what it finds. Training never waits for it, and it fails only with a warning. */
#pragma once

#include "common/ticker.h"
#include "trainer/report/diagnosis.h"
#include "trainer/report/options.h"

typedef struct dp_follower dp_follower;

/* This start's lines begin at `kept_bytes`. NULL if it cannot start. */
dp_follower *dp_follower_start(const char *run_dir, const dp_report_options *options,
                               int64_t kept_bytes);
/* Gives the thread that long to reach the end of the file, and frees the follower. If the thread
 * does not get there, this returns false and does not set `diagnosis`. Accepts NULL. */
bool dp_follower_finish(dp_follower *follower, double seconds, dp_ticker ticker,
                        dp_diagnosis *diagnosis);
