/* A bare mpirun answers SIGTERM, SIGHUP and Ctrl-C by sending its ranks SIGTERM, and SIGKILL a
 * second or less later. The holder is a small process beside rank 0 that suspends mpirun in
 * between, until the job has saved. It wakes mpirun when a rank dies or rank 0 freezes, and the
 * kernel does so if the holder itself is killed. Should mpirun go first, the ranks save and stop.
 */
#pragma once

#include "common/base.h"

/* Call it before MPI or any thread starts. It does nothing where a holder would not help. */
void dp_holder_start(void);
/* Why SIGTERM to mpirun would lose steps, as far as this process can tell; else NULL. */
const char *dp_holder_obstacle(void);
/* From now on there are steps to lose. */
void dp_holder_arm(void);
bool dp_holder_has_lost_mpirun(void);
/* Call it before MPI_Finalize or MPI_Abort, which need mpirun. */
void dp_holder_release(void);
