/* A child process that is safe to start from a threaded process with gigabytes mapped.
 *
 * It has a process group of its own, default signal handling, /dev/null as its input and none of
 * our descriptors. It dies with the thread that started it. */
#pragma once

#include <sys/types.h>

#include "common/text.h"

typedef struct {
    pid_t pid;          /* 0 once it has ended. */
    int output, errors; /* Files in memory, so that nobody has to drain a pipe. */
    int exit_code;      /* 128 + the signal, if one ended it. */
} dp_child;

/* Looks argv[0] up on PATH. Returns 0 or an errno. The caller closes `child` either way. */
int dp_child_start(dp_child *child, char *const *argv, char *const *environment);
bool dp_child_has_ended(dp_child *child);
int64_t dp_child_output_size(const dp_child *child);
/* A count that changes while its process group moves data, and stands still while that is frozen
 * or waits. Negative if the system does not tell. */
int64_t dp_child_activity(const dp_child *child);
/* What all programs have written and the kernel has yet to pass on; 0 if it does not tell. */
int64_t dp_unflushed_bytes(void);
/* Appends all that was written to `stream`, which is the child's `output` or `errors`. */
void dp_child_read(int stream, dp_text *text);
/* Kills it if it still runs. */
void dp_child_close(dp_child *child);
