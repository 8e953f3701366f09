/* Writing to stdout and stderr without depending on their reader, which may be a pager, a stalled
 * log shipper or a terminal after Ctrl-S. A thread does the writing. */
#pragma once

#include "common/base.h"

typedef enum { DP_OUTLET_STDOUT, DP_OUTLET_STDERR, DP_OUTLETS } dp_outlet;

/* For any thread. Returns once the bytes are written, or the outlet has stalled: then they wait
 * in a queue, and are dropped if that is full. Output that nobody reads any more is dropped too. */
void dp_outlet_write(dp_outlet outlet, const char *bytes, size_t length);
/* An outlet is stalled once its reader has taken nothing for a second, until that catches up. */
bool dp_outlet_is_stalled(dp_outlet outlet);

/* Puts /dev/null in the place of each closed standard stream, which the next file would take. */
void dp_fill_closed_streams(void);
