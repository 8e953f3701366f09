/* What mpirun's and Slurm's variables say of how this process was started, before MPI can. */
#pragma once

#include "common/error.h"

bool dp_started_by_mpirun(void);
/* These three are for a process that mpirun has started. */
int dp_mpirun_rank(void);
int dp_mpirun_local_ranks(void);
bool dp_mpirun_spans_hosts(void);
/* A launcher is mpirun, srun or anything else from which MPI can learn of the other ranks. */
bool dp_started_by_launcher(void);
/* Whether this machine's ranks, with that many threads each, seem to outnumber its CPUs. */
bool dp_looks_crowded(int threads);
/* The tasks of the srun that started this process; 1 for a batch script, an interactive shell,
 * what mpirun starts from those, and outside Slurm. */
int dp_srun_tasks(void);
/* Refuses a job of `ranks` that is only a part of its srun: each part would train alone. */
dp_status dp_check_srun(int ranks, dp_error *err);
/* How many times Slurm has started this job before. */
int dp_slurm_restarts(void);
/* Counts the nodes of Slurm's allocation; it is 1 outside one. */
int dp_slurm_nodes(void);
