/* Downloading one blob. It grows under a name that ends in ".incomplete", which a later try or
 * start goes on with, and gets its real name only once its size and checksum are right. */
#pragma once

#include "trainer/remote/hub/client.h"

typedef struct {
    const char *path; /* On the hub. */
    const char *name; /* For the progress bar. */
    const char *blob, *etag;
    int64_t size; /* -1 if unknown. */
} dp_download;

/* The caller holds the blob's lock. */
dp_status dp_download_blob(dp_hub_client *client, const dp_download *what, dp_ticker ticker,
                           dp_error *err);
