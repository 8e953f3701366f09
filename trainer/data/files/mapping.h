/* A file in memory, for reads at random places. One that shrinks, or whose disk fails, makes a read
 * fail instead of killing the process with SIGBUS. */
#pragma once

#include "common/base.h"

/* Starts zeroed. */
typedef struct {
    const uint8_t *start;
    int64_t bytes;
} dp_mapping;

/* False, with errno set, on failure. The descriptor may be closed afterwards. */
bool dp_mapping_open(dp_mapping *mapping, int descriptor, int64_t bytes);
void dp_mapping_close(dp_mapping *mapping);

/* These are for any thread. */
bool dp_mapping_read(const dp_mapping *mapping, int64_t offset, int64_t bytes, void *out);
/* Asks the kernel for the pages, without waiting for them. */
void dp_mapping_read_ahead(const dp_mapping *mapping, int64_t offset, int64_t bytes);
/* Leaves the pages that were read to the page cache, so that they stop counting as ours. */
void dp_mapping_let_go(const dp_mapping *mapping);
