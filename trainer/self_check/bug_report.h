/* What a failed self-check tells its user. */
#pragma once

#include "comm/group.h"
#include "kernels/select.h"

/* Which GPU this is, so that it can be found in nvidia-smi. The caller frees it. */
char *dp_gpu_identity(const dp_group *group, const dp_selection *selection);
/* Adds a line with the versions of all that takes part in a computation. */
void dp_report_versions(dp_text *report, const dp_selection *selection);
