/* The environment variables that huggingface_hub reads, with the same meanings and defaults. */
#pragma once

#include "common/error.h"

typedef struct {
    char *endpoint; /* Without a closing slash. */
    char *cache;
    char *token;        /* NULL without one. */
    char *certificates; /* NULL for the system's. */
    bool offline;
    long query_timeout, stall_timeout; /* Seconds. */
} dp_hub_settings;

/* The caller frees them, also on failure. */
dp_status dp_hub_settings_read(dp_hub_settings *settings, dp_error *err);
void dp_hub_settings_free(dp_hub_settings *settings);
