#include "launcher/commands/check/target.h"

#include <stdio.h>

#include "comm/reducer.h"
#include "common/units.h"
#include "kernels/select.h"
#include "launcher/placement/cores.h"

static dp_device_info imagine_gpu(dp_check_wishes wishes) {
    const int64_t context_bytes = 512 * DP_MIB; /* What CUDA takes before the first allocation. */
    int64_t memory = wishes.gpu_memory ? wishes.gpu_memory : 80 * INT64_C(1000000000);
    int capability = wishes.capability ? (int)wishes.capability : 90;
    dp_device_info gpu = dp_gpu_info(capability, memory, dp_max(memory - context_bytes, 0));
    snprintf(gpu.name, sizeof gpu.name, "an assumed GPU, sm_%d, %s", capability,
             dp_size_label(memory).text);
    return gpu;
}

static dp_status look_at_own_device(const dp_device_request *request, dp_device_info *info,
                                    dp_error *err) {
    dp_selection selection = {0};
    dp_status status = dp_device_select(request, &selection, err);
    if (status == DP_OK)
        *info = selection.device->info;
    dp_device_close(selection.device);
    return status;
}

dp_status dp_check_target_find(const dp_config *config, dp_group *group, dp_check_wishes wishes,
                               dp_check_target *target, dp_error *err) {
    dp_device_request request = {.choice = config->run.device, .system_root = ""};
    bool asks_for_gpu = wishes.gpu_memory || wishes.capability;
    if (asks_for_gpu && request.choice == DP_CHOOSE_CPU)
        return dp_config_refuse(config, "run.device", err,
                                "it is cpu, but the plan is to be for a GPU");
    if (config->comm.backend == DP_BACKEND_NCCL)
        request.choice = DP_CHOOSE_CUDA;
    int gpus = 0;
    target->is_here = !asks_for_gpu && dp_device_count_gpus(&request, &gpus, err) == DP_OK;
    target->ranks = wishes.ranks      ? (int)wishes.ranks
                    : group->size > 1 ? group->size
                                      : (int)dp_max(gpus, 1);
    DP_TRY(dp_own_threads(group, &request.threads, err));
    request.threads =
        (int)(config->run.threads != DP_UNSET
                  ? config->run.threads
                  : dp_max((int64_t)request.threads * group->size / target->ranks, 1));
    target->device = imagine_gpu(wishes);
    return target->is_here ? look_at_own_device(&request, &target->device, err) : DP_OK;
}
