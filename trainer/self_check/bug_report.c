#include "trainer/self_check/bug_report.h"

#include <stdlib.h>

#include "common/alloc.h"

char *dp_gpu_identity(const dp_group *group, const dp_selection *selection) {
    const dp_device_info *gpu = &selection->device->info;
    return dp_format("GPU %d of %s (%s, GPU-%.8s-%.4s-%.4s-%.4s-%.12s)", gpu->ordinal, group->host,
                     gpu->name, gpu->id, gpu->id + 8, gpu->id + 12, gpu->id + 16, gpu->id + 20);
}

void dp_report_versions(dp_text *report, const dp_selection *selection) {
    dp_survey *s = DP_NEW(dp_survey);
    if (selection->module)
        selection->module->survey(s);
    dp_text_add(report, "\n  versions   dptrain %s, CUDA %s on a driver for %s, cuBLAS %s, NCCL %s",
                DP_VERSION, dp_cuda_version_label(s->runtime).text,
                dp_cuda_version_label(s->driver).text, dp_library_version_label(s->cublas).text,
                dp_library_version_label(s->nccl).text);
    free(s);
}
