#include "launcher/launch/on_exit.h"

#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "common/log.h"
#include "common/process.h"
#include "common/units.h"

static const char *const outcome_names[] = {
    [DP_OK] = "finished",       [DP_FAULT] = "fault",     [DP_BAD_INPUT] = "bad-input",
    [DP_DIVERGED] = "diverged", [DP_STOPPED] = "stopped", [DP_PREEMPTED] = "preempted",
};

void dp_on_exit_run(const char *command, dp_status outcome, const char *run_dir) {
    setenv("DPTRAIN_EXIT_STATUS", dp_count_label(outcome).text, 1);
    setenv("DPTRAIN_OUTCOME", outcome_names[outcome], 1);
    setenv("DPTRAIN_RUN_DIR", run_dir ? run_dir : "", 1);
    char *const words[] = {"sh", "-c", (char *)command, NULL};
    dp_process_options options = {.command = words, .program = "/bin/sh", .blocked = DP_BLOCK_NONE};
    pid_t shell = 0;
    int failure = dp_process_start(&options, &shell);
    if (failure) {
        dp_log_warning("cannot start the --on-exit command: %s", strerror(failure));
        return;
    }
    int status = 0;
    for (pid_t ended = 0; ended >= 0 && ended != shell;)
        ended = wait(&status); /* A container's first process must reap orphans too. */
    if (status != 0)
        dp_log_warning("the --on-exit command failed with status %d", dp_exit_code(status));
}
