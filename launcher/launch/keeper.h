/* The keeper is a process between the supervisor and mpirun. It inherits the job's orphans and no
 * others, and it outlives a supervisor that is killed, so it can always clear the job away. */
#pragma once

#include <sys/types.h>

#include "common/error.h"

typedef struct {
    pid_t pid;
    int orders; /* A byte is a signal for mpirun; the pipe's end is the job's. */
    int output; /* The job's stdout. It ends once the keeper has gone, and all of the job. */
} dp_keeper;

/* `command` is mpirun's, and ends with NULL. `token` becomes the job's DP_LINK_VARIABLE. */
dp_status dp_keeper_start(char *const *command, const char *token, dp_keeper *out, dp_error *err);
void dp_keeper_signal(const dp_keeper *keeper, int number);
/* Has the job ended by force, within seconds. Returns at once. */
void dp_keeper_end_job(dp_keeper *keeper);
/* Ends the job if need be, and waits for the keeper. */
void dp_keeper_close(dp_keeper *keeper);

/* `dptrain launch --shield COMMAND ...` is how Open MPI's daemons start on other hosts. */
#define DP_SHIELD_OPTION "--shield"

/* Becomes the command, with SIGTERM blocked. It returns only a failure, which it has printed. */
dp_status dp_exec_shielded(char *const *command);
