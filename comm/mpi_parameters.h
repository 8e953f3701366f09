/* What the user or the site has told Open MPI. */
#pragma once

#include "common/base.h"

/* Whether the environment or a parameter file sets one whose name begins so. */
bool dp_mpi_parameter_is_set(const char *prefix);
/* From version 5 on, mpirun and its daemons are PRRTE's, and read PRTE_MCA_ variables. */
bool dp_mpi_uses_prrte(void);
