#include "launcher/supervisor/link.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/log.h"
#include "common/thread.h"
#include "launcher/holder.h"

bool dp_link_exists(void) {
    return getenv(DP_LINK_VARIABLE) != NULL;
}

void dp_link_report(const char *word, int64_t number) {
    const char *token = getenv(DP_LINK_VARIABLE);
    if (!token)
        return;
    printf("%s %s %" PRId64 "\n", token, word, number);
    fflush(stdout);
}

/* It does not take stdout's lock, which the process may need to exit. */
static void *report_life(void *token) {
    char line[128];
    size_t length = (size_t)snprintf(line, sizeof line, "%.100s alive 0\n", (const char *)token);
    while (write(STDOUT_FILENO, line, length) >= 0)
        sleep(1);
    return NULL;
}

void dp_link_keep_alive(void) {
    if (dp_link_exists())
        dp_thread_start("alive", report_life, getenv(DP_LINK_VARIABLE), NULL);
}

static void report_outcome(const dp_group *group, dp_status status, const dp_error *err) {
    if (group->broken && group->size > 1)
        dp_log_error("rank %d on %s: %s", group->rank, group->host, err->message);
    else if (status == DP_STOPPED || status == DP_PREEMPTED)
        dp_log_info("%s", err->message);
    else if (status != DP_OK)
        dp_log_error("%s", err->message);
    dp_link_report("outcome", status);
}

int dp_link_conclude(dp_group *group, dp_status status, const dp_error *err) {
    if (group->rank == 0 || group->broken)
        report_outcome(group, status, err);
    /* A supervisor has the outcome, and mpirun would only add a notice and a delay. */
    int exit_code = dp_link_exists() && !group->broken ? 0 : (int)status;
    dp_holder_release();
    if (dp_holder_has_lost_mpirun())
        _exit(exit_code); /* MPI cannot end without it. */
    /* This rank's death tells the holder that the job cannot save. */
    if (group->broken && group->size > 1)
        signal(SIGTERM, SIG_DFL);
    dp_group_leave(group, exit_code);
    if (group->broken)
        _exit(exit_code); /* Libraries' exit handlers may wait for a device that is stuck. */
    return exit_code;
}
