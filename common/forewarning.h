/* How long before its cloud takes this machine the process will hear of it. For any thread. */
#pragma once

/* Set it to 0 while a notice would be missed. */
void dp_forewarning_set(double seconds);
/* Returns INFINITY unless the machine is thought to be at risk. */
double dp_forewarning(void);
