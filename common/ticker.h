/* A callback through which lengthy work lets its caller send heartbeats and ask for a stop. */
#pragma once

#include "common/error.h"

/* It is called between the pieces of the work. A failure ends that work. */
typedef struct {
    dp_status (*tick)(void *context, dp_error *err);
    void *context;
} dp_ticker;

#define DP_NO_TICKER ((dp_ticker){NULL, NULL})

static inline dp_status dp_tick(dp_ticker ticker, dp_error *err) {
    return ticker.tick ? ticker.tick(ticker.context, err) : DP_OK;
}
