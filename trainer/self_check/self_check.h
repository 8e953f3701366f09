/* A GPU proves itself before the first step: the sums between ranks, and each operation at the
 * job's own shapes. A fast path that fails gives way to the next; see docs/self-check.md. */
#pragma once

#include "comm/reducer.h"
#include "trainer/self_check/dry_run.h"
#include "trainer/step/cuda_graphs.h"

/* Starts zeroed but for the first three. Its owner frees the warnings. */
typedef struct {
    dp_group *group;
    const dp_selection *selection;
    dp_cuda_graph_mode cuda_graph_mode; /* It becomes DP_CUDA_GRAPHS_NEVER if graphs fail. */

    int cases; /* It counts the cases that passed. */
    bool has_checked_sums;
    bool was_cut_short; /* A request to stop ended the check, and cancels every step anyway. */
    double seconds;
    dp_strings warnings; /* Each is on one rank only, for it to print. */
} dp_self_check;

/* Collective. Sums a buffer like the job's largest bucket, which also makes NCCL allocate what it
 * needs. With `compares`, the result must be right, and the same on all ranks. */
dp_status dp_self_check_sums(dp_self_check *check, dp_reducer *reducer, const dp_replica_spec *spec,
                             bool compares, dp_error *err);

/* What has passed, in words, or NULL if nothing was checked. The caller frees it. */
char *dp_self_check_summary(const dp_self_check *check);

/* Collective, before the replica is allocated: it takes less memory than that. If some rank has
 * had to give up flash attention, it ends early and sets *must_plan_again on all of them. */
dp_status dp_self_check_operations(dp_self_check *check, const dp_workload *workload,
                                   bool *must_plan_again, dp_error *err);
