/* Starting, finding and ending processes. Only the caller's own children are ever signalled. */
#pragma once

#include <sys/types.h>

#include "common/base.h"

/* Like fork, but the child is killed when the caller dies. */
pid_t dp_fork_dependent(void);
/* Whether `pid` is a child that still runs. One that has ended is reaped. */
bool dp_child_runs(pid_t pid);
void dp_kill_child(pid_t pid);
/* Gives up after a while, because a process that is stuck in a driver never ends. */
void dp_await_child(pid_t pid, double seconds);
/* Those that still run. The list ends with 0, and the caller frees it. */
pid_t *dp_list_children(void);
/* For a subreaper, which inherits the children of those that it kills. False if some remain. */
bool dp_kill_descendants(double seconds);
/* Whether a rank that mpirun started is alive in that session, on this machine. */
bool dp_session_has_rank(pid_t session);
/* How many of mpirun's children are ranks and alive. */
int dp_count_ranks_of(pid_t mpirun);
