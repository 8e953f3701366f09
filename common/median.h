#pragma once

#include "common/base.h"

/* Sorts the values, of which there must be one. Of two middle values it returns the upper. */
double dp_median(double *values, int64_t count);
