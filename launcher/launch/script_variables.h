/* Turns a rank's environment into the one that torchrun gives its workers. */
#pragma once

#include "comm/group.h"

/* The hostfile's hosts, as in "a:8,b:8". */
#define DP_HOSTS_VARIABLE "DPTRAIN_HOSTS"

/* Collective. Sets RANK, MASTER_ADDR and the like. The user's MASTER_ADDR and MASTER_PORT stay. */
dp_status dp_script_variables_set(dp_group *group, int threads, const char *run_dir, dp_error *err);
/* A copy of the environment without what would make the command take itself for one of this MPI
 * job's ranks. It ends with NULL, and the caller frees the array alone. */
char **dp_script_environment(void);
