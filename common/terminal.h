/* The terminal at which stderr ends, also by way of mpirun. */
#pragma once

#include "common/base.h"

/* By which `dptrain launch` tells ranks on other hosts of its terminal's width. */
#define DP_COLUMNS_VARIABLE "DPTRAIN_COLUMNS"

/* 0 if there is none, or it cannot move its cursor. */
int dp_terminal_columns(void);
/* Unless NO_COLOR is set. */
bool dp_terminal_has_colour(void);
bool dp_terminal_has_utf8(void);
