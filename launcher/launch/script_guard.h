/* The guard is a process between a rank and the user's command. It inherits the command's orphans
 * and outlives a rank that is killed, so that nothing stays behind on any host. */
#pragma once

#include <sys/types.h>

#include "common/error.h"

#define DP_GUARD_OPTION "--as-guard"

enum { DP_STILL_RUNNING = -1 };

typedef struct {
    pid_t pid;
    int exit_code; /* The command's, as a shell gives it, or DP_STILL_RUNNING. */
} dp_guard;

/* Both lists end with NULL. The command gets this process's cores. */
dp_status dp_guard_start(char *const *command, char *const *environment, dp_guard *guard,
                         dp_error *err);
/* Brings `exit_code` up to date. */
void dp_guard_look(dp_guard *guard);
/* Sends the command SIGTERM, once. */
void dp_guard_ask_to_stop(const dp_guard *guard);
/* Tells the guard to kill all of the command's processes. Returns at once. */
void dp_guard_end(const dp_guard *guard);

/* The guard's own main. It gets the words after DP_GUARD_OPTION, which end with NULL. */
int dp_guard_main(int count, char *const *arguments);
