#include "launcher/job/job.h"

#include "launcher/job/job_config.h"
#include "launcher/job/resume_rules.h"
#include "launcher/job/train_options.h"
#include "launcher/placement/cores.h"

dp_status dp_job_configure(dp_job *j, int count, char *const *arguments, dp_error *err) {
    DP_TRY(dp_job_config_load(j->group, count, arguments, &j->config, err));
    dp_group_set_timeout(j->group, j->config.comm.timeout);
    return DP_OK;
}

dp_status dp_job_open_inputs(dp_job *j, dp_error *err) {
    DP_TRY(dp_inputs_settle_model(&j->inputs, j->group, &j->config, err));
    return dp_inputs_open_data(&j->inputs, j->group, &j->config, err);
}

static dp_status take_cores(dp_job *j, dp_error *err) {
    j->request = (dp_device_request){.choice = (dp_device_choice)j->config.run.device,
                                     .place = j->group->node_rank,
                                     .system_root = ""};
    return dp_take_cores(j->group, j->request.choice, (int)j->config.run.threads,
                         &j->request.threads, err);
}

dp_status dp_job_open_device(dp_job *j, dp_error *err) {
    if (!j->selection.device)
        DP_TRY(take_cores(j, err));
    dp_device_close(j->selection.device);
    j->selection = (dp_selection){0};
    DP_TRY(dp_group_agree(j->group, dp_device_select(&j->request, &j->selection, err), err));
    return dp_settle_precision(&j->config, j->group, &j->selection.device->info, err);
}

dp_status dp_job_fresh_options(dp_job *j, int ranks, dp_train_options *options, dp_error *err) {
    dp_intent intent = {&j->config, &j->inputs.dataset, ranks};
    dp_state identity;
    DP_TRY(dp_config_continue(&j->config, &intent, &(dp_state){0}, DP_START_FRESH, &identity, err));
    *options = dp_train_options_of(&j->config, &j->inputs, &identity);
    return DP_OK;
}

void dp_job_close(dp_job *j) {
    if (j->group->broken)
        return;
    dp_device_close(j->selection.device);
    dp_inputs_close(&j->inputs);
    dp_config_free(&j->config);
}
