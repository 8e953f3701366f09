/* A rank's cores, and how many threads it can run without getting in its neighbours' way. */
#pragma once

#include "comm/group.h"
#include "kernels/select.h"

/* `dptrain launch` sets it to have the ranks divide each machine's cores. */
#define DP_BIND_VARIABLE "DPTRAIN_BIND_RANKS"

/* Collective. Gives OMP_NUM_THREADS if it is set. Otherwise it gives this rank's share of the
 * physical cores that it may run on, within the cgroup's quota, and at least 1. */
dp_status dp_own_threads(dp_group *group, int *threads, dp_error *err);
/* Collective; once, before the device is opened. Under `dptrain launch` it binds this process to
 * its share of the cores, and under bare mpirun it warns of a binding that costs speed. `threads`
 * is `wanted` if that is positive, and else as above. */
dp_status dp_take_cores(dp_group *group, dp_device_choice device, int wanted, int *threads,
                        dp_error *err);
/* Returns dp_binding_drawback for the binding that this rank has. `wanted` is as above. */
const char *dp_binding_cost(const dp_group *group, dp_device_choice device, int wanted);
/* For the start of main. Where OMP_NUM_THREADS crowds the machine, it starts the program again with
 * OpenMP's threads sleeping while they wait: OpenMP reads that setting as it is loaded. */
void dp_calm_openmp(char *const *argv);
