/* One cloud's way of announcing that it will take the machine. */
#pragma once

#include "launcher/preemption/http.h"

typedef struct {
    const char *name;
    const char *address;
    const char *advice; /* The likely fix when the service cannot be reached. */
    double interval;    /* From the start of one look to the start of the next. */
    double grace;
    size_t memory_size;
    /* DP_OK: no notice. DP_PREEMPTED: a notice, which the message describes. DP_FAULT: no way to
     * tell. `memory` starts zeroed and lasts from look to look. */
    dp_status (*look)(dp_http *http, void *memory, dp_error *err);
    /* It leaves `is_spot` alone if it fails. */
    dp_status (*ask_if_spot)(dp_http *http, void *memory, bool *is_spot, dp_error *err);
    bool burdens_regular_machines; /* Polling has a cost on machines that are not spot. */
} dp_provider;

extern const dp_provider dp_provider_aws, dp_provider_gcp, dp_provider_azure;
