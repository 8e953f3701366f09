#include "comm/environment.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/host.h"
#include "common/units.h"

static int count_in(const char *variable, int otherwise) {
    const char *text = getenv(variable);
    int64_t count = 0;
    bool is_count = text && dp_parse_integer(text, &count) && count >= 0 && count <= INT32_MAX;
    return is_count ? (int)count : otherwise;
}

bool dp_started_by_mpirun(void) {
    return getenv("OMPI_COMM_WORLD_SIZE") != NULL;
}

int dp_mpirun_rank(void) {
    return count_in("OMPI_COMM_WORLD_RANK", 0);
}

int dp_mpirun_local_ranks(void) {
    return count_in("OMPI_COMM_WORLD_LOCAL_SIZE", 1);
}

bool dp_mpirun_spans_hosts(void) {
    return dp_mpirun_local_ranks() < count_in("OMPI_COMM_WORLD_SIZE", 1);
}

bool dp_started_by_launcher(void) {
    return dp_started_by_mpirun() || getenv("PMIX_RANK") || getenv("PMI_RANK");
}

bool dp_looks_crowded(int threads) {
    /* mpirun may have bound this rank, but its own CPUs are the job's. */
    cpu_set_t cpus = dp_host_affinity(dp_started_by_mpirun() ? getppid() : 0);
    return (double)threads * dp_mpirun_local_ranks() > dp_host_capacity(&cpus);
}

int dp_srun_tasks(void) {
    /* srun --pty gives its terminal to the first task, and mpirun starts its daemons by srun. */
    bool is_interactive = getenv("SLURM_PTY_PORT") && count_in("SLURM_PROCID", 0) == 0;
    return is_interactive || dp_started_by_mpirun() ? 1 : count_in("SLURM_STEP_NUM_TASKS", 1);
}

dp_status dp_check_srun(int ranks, dp_error *err) {
    if (dp_srun_tasks() <= ranks)
        return DP_OK;
    return dp_fail(err, DP_BAD_INPUT,
                   "srun started %d tasks, but MPI has joined only %d, so they would train as "
                   "separate jobs in one run folder; use srun --mpi=pmix, or dptrain launch "
                   "without srun. If separate jobs are meant, unset SLURM_STEP_NUM_TASKS",
                   dp_srun_tasks(), ranks);
}

int dp_slurm_restarts(void) {
    return count_in("SLURM_RESTART_COUNT", 0);
}

int dp_slurm_nodes(void) {
    return (int)dp_max(count_in("SLURM_JOB_NUM_NODES", 1), 1);
}
