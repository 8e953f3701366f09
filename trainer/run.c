/* Builds a run in stages, each of which ends with all ranks agreeing on its status. */
#include "trainer/run.h"

#include <stdlib.h>

#include "common/host.h"
#include "common/units.h"

static dp_status check_host_memory(const dp_run *run, dp_error *err) {
    int64_t needed = run->plan.fit.host_bytes, available = dp_host_available_memory();
    if (run->group->rank != 0 || needed <= available)
        return DP_OK;
    return dp_fail(err, DP_BAD_INPUT,
                   "saving this model takes %s of host memory, and %s has %s free",
                   dp_size_label(needed).text, run->group->host, dp_size_label(available).text);
}

/* Sizes that suited a GPU say nothing about a CPU, nor the other way round. */
static void recall_sizes(const dp_run *run, dp_plan_request *request) {
    if (!run->start || run->start->kind != DP_START_RESUME)
        return;
    const dp_state *state = &run->start->state;
    const char *kind = dp_device_kind_name(request->device->target.kind);
    if (!run->options->micro_batch && strcmp(state->micro_batch_chosen_for, kind) == 0)
        request->earlier_micro_batch = state->micro_batch;
    if (strcmp(state->device, kind) == 0)
        request->earlier_head_rows = state->head_rows;
}

static dp_status plan_locally(dp_run *run, int sharers, dp_error *err) {
    const dp_dataset *data = run->dataset;
    const dp_split *split = run->purpose == DP_FOR_EVALUATION ? &data->validation : &data->train;
    dp_plan_request request = {
        .purpose = run->purpose,
        .options = run->options,
        .device = &run->selection->device->info,
        .rank = run->group->rank,
        .ranks = run->group->size,
        .sharers = sharers,
        .is_on_first_node = run->group->node == 0,
        .samples = split->samples,
        .length = split->length,
        .form = split->form,
        .validates = data->validation.samples > 0,
    };
    recall_sizes(run, &request);
    DP_TRY(dp_plan_make(&run->plan, &request, err));
    return check_host_memory(run, err);
}

static dp_status plan(dp_run *run, dp_backend *backend, dp_error *err) {
    int sharers = 1;
    DP_TRY(dp_backend_settle(run->group, run->selection, backend, &sharers, err));
    DP_TRY(dp_group_agree(run->group, plan_locally(run, sharers, err), err));
    int64_t micro_batch = run->plan.spec.shape.samples;
    int64_t head_rows = run->plan.spec.shape.head_rows;
    DP_TRY(dp_group_least(run->group, &micro_batch, err));
    DP_TRY(dp_group_least(run->group, &head_rows, err));
    dp_plan_settle(&run->plan, micro_batch, head_rows);
    return DP_OK;
}

static dp_loader_options loader_for(const dp_run *run, const dp_split *split) {
    return (dp_loader_options){.split = split,
                               .sampler = {.whole_micro_batches = run->options->exact,
                                           .available = split->samples,
                                           .samples = split->samples,
                                           .micro_batch = run->plan.spec.shape.samples,
                                           .seed = run->options->seed,
                                           .rank = run->group->rank,
                                           .ranks = run->group->size},
                               .last_step = run->options->steps};
}

static dp_status start_training_feeder(dp_run *run, dp_error *err) {
    dp_loader_options training = loader_for(run, &run->dataset->train);
    training.sampler.origin = run->options->identity.place;
    training.sampler.global_batch = run->options->global_batch;
    training.sampler.shuffle = run->options->shuffle;
    return dp_feeder_create(run->selection->device, run->reducer, &training, &run->training, err);
}

/* An evaluation is one step whose global batch is the whole set. */
static dp_status start_validation_feeder(dp_run *run, dp_error *err) {
    dp_loader_options validation = loader_for(run, &run->dataset->validation);
    validation.last_step = INT64_MAX - 1;
    if (run->options->eval_samples)
        validation.sampler.samples = dp_min(validation.sampler.samples, run->options->eval_samples);
    validation.sampler.global_batch = validation.sampler.samples;
    return dp_feeder_create(run->selection->device, run->reducer, &validation, &run->validation,
                            err);
}

static dp_status allocate(dp_run *run, dp_error *err) {
    const dp_train_options *options = run->options;
    dp_device *device = run->selection->device;
    dp_scaler stored = run->start ? run->start->state.scaler : (dp_scaler){0};
    device->same_for_any_threads = options->exact;
    device->uses_tf32 = options->tf32;
    DP_TRY(dp_replica_create(&run->replica, device, &run->plan.spec, err));
    DP_TRY(dp_replica_set_scaler(&run->replica, dp_optimizer_scaler(&options->optimizer, stored),
                                 err));
    DP_TRY(dp_stepper_create(&run->stepper, &run->replica, run->reducer, &options->optimizer,
                             options->replaying, options->report.timing, err));
    if (run->purpose != DP_FOR_EVALUATION)
        DP_TRY(start_training_feeder(run, err));
    if (run->purpose != DP_FOR_TRIAL && run->dataset->validation.samples > 0)
        DP_TRY(start_validation_feeder(run, err));
    return DP_OK;
}

static dp_status set_first_weights(dp_run *run, dp_error *err) {
    if (run->options->pretrained)
        return dp_pretrained_import(run->options->pretrained, run->group, &run->replica, err);
    dp_replica_initialise(&run->replica, run->options->seed);
    return DP_OK;
}

dp_status dp_run_build(dp_run *run, bool restores, const char *checkpoint, dp_error *err) {
    dp_group *group = run->group;
    dp_backend backend = run->options->backend;
    DP_TRY(plan(run, &backend, err));
    DP_TRY(dp_reducer_create(group, run->selection, backend, dp_stepper_load(&run->plan.spec),
                             &run->reducer, err));
    DP_TRY(dp_group_agree(group, allocate(run, err), err));
    return restores ? dp_replicas_restore(group, &run->replica, checkpoint, err)
                    : set_first_weights(run, err);
}

void dp_run_release(dp_run *run) {
    /* With a sum stuck on the device, freeing could block for ever. The process is ending anyway,
     * and until then the writer may get its checkpoint out. */
    if (run->group->broken)
        return;
    dp_error ignored;
    dp_device_drain(run->selection->device, &ignored);
    dp_saver_destroy(&run->saver);
    dp_monitor_close(&run->monitor);
    dp_tracer_clear(&run->tracer, run->selection->device);
    dp_feeder_destroy(run->training);
    dp_feeder_destroy(run->validation);
    dp_stepper_destroy(&run->stepper);
    dp_reducer_destroy(run->reducer);
    dp_replica_destroy(&run->replica);
    dp_plan_free(&run->plan);
    free(run);
}
