#include "launcher/job/conclude.h"

#include <signal.h>
#include <unistd.h>

#include "common/log.h"
#include "launcher/cli/link.h"
#include "launcher/preemption/holder.h"

static void report_outcome(const dp_group *group, dp_status status, const dp_error *err) {
    if (group->broken && group->size > 1)
        dp_log_error("rank %d on %s: %s", group->rank, group->host, err->message);
    else if (status == DP_STOPPED || status == DP_PREEMPTED)
        dp_log_info("%s", err->message);
    else if (status != DP_OK)
        dp_log_error("%s", err->message);
    dp_link_report("outcome", status);
}

int dp_job_conclude(dp_group *group, dp_status status, const dp_error *err) {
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
