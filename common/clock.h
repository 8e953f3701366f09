/* Monotonic time, and polling. */
#pragma once

#include "common/base.h"

DP_BEGIN_C

double dp_now(void);
/* Returns when the program was loaded, on dp_now's clock. */
double dp_program_start(void);
/* Returns the seconds since 1970. */
double dp_wall_time(void);

typedef struct {
    double start;
} dp_poll;

dp_poll dp_poll_start(void);
/* Lets other threads run between two looks, and returns how long the wait has lasted. */
double dp_poll_pause(const dp_poll *poll);
/* From now on pauses sleep almost at once. Call it where other processes need the CPU time. */
void dp_poll_never_spin(void);

DP_END_C
