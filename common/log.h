/* Messages on stderr, from any thread. Control characters are replaced, so a file name cannot drive
 * the terminal. No call waits for a reader that has stalled. */
#pragma once

#include "common/base.h"

/* Keeps info and status lines off stderr, as on every rank but the first. */
void dp_log_set_quiet(bool quiet);
bool dp_log_is_terminal(void);

/* From now on each message also goes to the end of this file, with its time. So do the earlier
 * ones. False, with errno set, if it cannot be opened. */
bool dp_log_open_file(const char *path);

void dp_log_info(const char *format, ...) DP_PRINTF(1);
void dp_log_warning(const char *format, ...) DP_PRINTF(1);
void dp_log_error(const char *format, ...) DP_PRINTF(1);
/* On a terminal the next message replaces this line; elsewhere it is an ordinary line. */
void dp_log_status(const char *format, ...) DP_PRINTF(1);
/* Shows such a line behind a progress bar that is `share` full, if the terminal has room. */
void dp_log_bar(double share, const char *format, ...) DP_PRINTF(2);
/* Writes to the log file alone. */
void dp_log_detail(const char *format, ...) DP_PRINTF(1);
