/* report.html: one file without scripts, that asks the network for nothing. */
#pragma once

#include "common/text.h"
#include "common/ticker.h"

dp_status dp_page_write(const dp_strings *run_dirs, const char *path, dp_ticker ticker,
                        dp_error *err);
