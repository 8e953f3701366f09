#include "launcher/commands/doctor/proof.h"

#include <stdlib.h>

#include "common/alloc.h"
#include "launcher/job/job.h"
#include "launcher/job/train_options.h"
#include "trainer/data/files/staging.h"
#include "trainer/run/run.h"

static bool has_remote(const dp_strings *patterns) {
    bool found = false;
    for (int i = 0; i < patterns->count; i++)
        found |= dp_data_is_remote(patterns->items[i]);
    return found;
}

/* The doctor contacts no server. Text that is not at hand costs only the odd sizes of its last
 * batches, but rows decide the model's sizes. */
static dp_status look_at_inputs(dp_job *j, dp_error *err) {
    const dp_config *c = &j->config;
    bool is_remote = has_remote(&c->data.train) || has_remote(&c->data.validation) ||
                     has_remote(&c->data.train_labels) || has_remote(&c->data.validation_labels);
    setenv("HF_HUB_OFFLINE", "1", 1);
    j->inputs.only_look = true;
    DP_TRY(dp_inputs_settle_model(&j->inputs, j->group, &j->config, err));
    if (!is_remote)
        return dp_inputs_open_data(&j->inputs, j->group, &j->config, err);
    return dp_config_has_rows(c) ? dp_fail(err, DP_BAD_INPUT, "the rows are not on this machine")
                                 : DP_OK;
}

static dp_status open_job(dp_job *j, const dp_config *partial, const dp_device_info *device,
                          dp_error *err) {
    char *text = dp_config_render(partial, false);
    dp_status status = dp_config_parse(&j->config, "the config", text, err);
    free(text);
    DP_TRY(dp_group_agree(j->group, status, err));
    j->config.nccl.must_repeat = j->config.comm.reduce != DP_REDUCE_EXACT;
    dp_nccl_settings_export(&j->config.nccl);
    DP_TRY(look_at_inputs(j, err));
    return dp_settle_precision(&j->config, j->group, device, err);
}

static dp_status run_check(dp_job *j, const dp_selection *selection, int ranks, dp_proof *out) {
    dp_train_options options;
    DP_TRY(dp_job_fresh_options(j, ranks, &options, &out->words));
    dp_dataset sizes = j->inputs.dataset;
    sizes.train.length = dp_max(j->config.data.sequence_length, 1);
    if (!sizes.train.samples)
        sizes.train.samples = options.global_batch;
    dp_run *run = DP_NEW(dp_run);
    *run = (dp_run){j->group, selection, &sizes, &options, DP_FOR_TRAINING, .ranks = ranks};
    dp_status status = dp_run_prepare(run, &out->words);
    const dp_strings *warnings = &run->self_check.warnings;
    char *summary = dp_self_check_summary(&run->self_check);
    if (status == DP_OK && summary)
        dp_error_set(&out->words, "%s", summary);
    else if (status == DP_OK)
        status = dp_fail(&out->words, DP_STOPPED, "it was stopped");
    if (warnings->count > 0)
        dp_error_set(&out->warning, "%s%s", warnings->items[0],
                     warnings->count > 1 ? ". More fast paths gave way after that" : "");
    free(summary);
    dp_run_release(run);
    return status;
}

void dp_prove(dp_group *group, const dp_config *partial, const dp_selection *selection, int ranks,
              dp_proof *out) {
    *out = (dp_proof){DP_PROOF_NOT_WANTED};
    bool has_model = partial->model.from || partial->model.family != DP_UNSET;
    if (!has_model || !partial->run.self_check || !selection->module)
        return;
    dp_job job = {group};
    out->result = DP_PROOF_NO_JOB;
    if (open_job(&job, partial, &selection->device->info, &out->words) == DP_OK) {
        dp_status status = run_check(&job, selection, ranks, out);
        out->result = status == DP_OK      ? DP_PROOF_PASSED
                      : status == DP_FAULT ? DP_PROOF_FAILED
                                           : DP_PROOF_NO_JOB;
    }
    dp_job_close(&job);
}
