/* A thread that ends the process when the main thread stops feeding it. Waits that poll have their
 * own deadlines; this is for calls that can block for ever, such as MPI_Finalize, ncclCommAbort or
 * a read from a dead file server. */
#pragma once

#include "common/error.h"

dp_status dp_watchdog_start(dp_error *err);
/* Sets how long the watchdog may go unfed, and the exit code after that. It also feeds it. */
void dp_watchdog_set(double seconds, int exit_code);
void dp_watchdog_feed(void);
/* The watchdog makes that call a few times a second. It must not block. */
void dp_watchdog_on_tick(void (*call)(void));
