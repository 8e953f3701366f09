#include "launcher/launch/on_exit.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/log.h"
#include "common/units.h"
#include "launcher/launch/signals.h"

static const char *const outcome_names[] = {
    [DP_OK] = "finished",       [DP_FAULT] = "fault",     [DP_BAD_INPUT] = "bad-input",
    [DP_DIVERGED] = "diverged", [DP_STOPPED] = "stopped", [DP_PREEMPTED] = "preempted",
};

static _Noreturn void become_shell(const char *command, dp_status outcome, const char *run_dir) {
    dp_signals_unblock();
    setenv("DPTRAIN_EXIT_STATUS", dp_count_label(outcome).text, 1);
    setenv("DPTRAIN_OUTCOME", outcome_names[outcome], 1);
    setenv("DPTRAIN_RUN_DIR", run_dir ? run_dir : "", 1);
    execl("/bin/sh", "sh", "-c", command, (char *)NULL);
    _exit(127);
}

void dp_on_exit_run(const char *command, dp_status outcome, const char *run_dir) {
    pid_t shell = fork();
    if (shell == 0)
        become_shell(command, outcome, run_dir);
    if (shell < 0) {
        dp_log_warning("cannot start the --on-exit command: %s", strerror(errno));
        return;
    }
    int status = 0;
    for (pid_t ended = 0; ended >= 0 && ended != shell;)
        ended = wait(&status); /* As PID 1, orphans too. */
    if (status != 0)
        dp_log_warning("the --on-exit command failed with status %d",
                       WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}
