#pragma once

#include "kernels/hardware/survey.h"

/* Leaves 0 for what cannot be found out. It opens no GPU and no socket. */
void dp_cuda_survey(dp_survey *out);
