/* A progress line for work that is measured in bytes. Short work shows none. */
#pragma once

#include "common/base.h"

typedef struct {
    const char *activity;
    int64_t total;
    double begun_at, shown_at;
} dp_meter;

dp_meter dp_meter_start(const char *activity, int64_t total);
/* Cheap, so call it often. */
void dp_meter_show(dp_meter *meter, int64_t done);
