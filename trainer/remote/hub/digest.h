/* The hub's ETags are checksums: SHA-256 for large files, and Git's SHA-1 for the others. */
#pragma once

#include "common/ticker.h"

/* Reads the open file in full. An ETag of any other form matches every file. */
dp_status dp_etag_matches(int descriptor, int64_t size, const char *etag, dp_ticker ticker,
                          bool *matches, dp_error *err);
