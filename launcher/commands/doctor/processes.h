/* The checks of MPI and of the ranks' cores. */
#pragma once

#include "comm/group.h"
#include "launcher/commands/doctor/exam.h"

/* The first line that PROGRAM --version prints, or NULL if it is not on PATH. The caller frees it.
 */
char *dp_ask_version(dp_group *group, const char *program);

/* Outside a job it also asks the mpirun on PATH for its version. */
void dp_examine_mpi(dp_exam *exam, dp_group *group);
/* Each rank calls this. */
void dp_examine_cores(dp_exam *exam, const dp_group *group);
