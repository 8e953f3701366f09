/* Docker and its like give every machine a bridge with the same address. Open MPI's TCP would try
 * to reach the other hosts through it, and hang. */
#pragma once

/* These set the variables that keep Open MPI off such bridges, unless the user or the site has
 * chosen its interfaces. The first is for a rank before MPI starts, the second for mpirun. */
void dp_keep_ranks_off_bridges(void);
void dp_keep_daemons_off_bridges(void);
