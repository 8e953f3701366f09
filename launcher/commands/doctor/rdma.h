/* The checks of InfiniBand, RoCE and EFA adapters, and of the memory that they must lock. */
#pragma once

#include "launcher/commands/doctor/exam.h"

enum { DP_NO_LIMIT = -1 };

void dp_examine_rdma(dp_exam *exam);
/* `limit` is this process's, in bytes. */
void dp_examine_memlock(dp_exam *exam, int64_t limit);
