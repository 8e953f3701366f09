/* Describes the terminal that shows stderr, even where mpirun carries the output there. */
#pragma once

#include "common/base.h"

/* `dptrain launch` tells ranks on other hosts its terminal's width in this variable. */
#define DP_COLUMNS_VARIABLE "DPTRAIN_COLUMNS"

/* Returns 0 if there is no terminal, or if it cannot move its cursor. */
int dp_terminal_columns(void);
/* A terminal has colour unless NO_COLOR is set. */
bool dp_terminal_has_colour(void);
bool dp_terminal_has_utf8(void);
