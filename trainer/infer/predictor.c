#include "trainer/infer/predictor.h"

static int64_t score_bytes(const dp_predictor *p, int64_t samples) {
    return samples * p->model.graph.model_spec.outputs * (int64_t)sizeof(float);
}

dp_status dp_predictor_create(dp_predictor *p, dp_device *device, const dp_model_options *model,
                              const dp_rows *rows, dp_error *err) {
    int64_t samples = dp_min(1024, dp_ceil_div(16 * DP_MIB, model->inputs + model->outputs));
    *p = (dp_predictor){device, rows, .most_samples = samples};
    DP_TRY(dp_inference_create(&p->model, device, model, DP_F32, rows->form.type,
                               (dp_batch_size){samples, 1}, 1, err));
    DP_TRY(dp_device_alloc(device, DP_MEMORY_DEVICE, score_bytes(p, samples), "scores", &p->scores,
                           err));
    return dp_device_alloc(device, DP_MEMORY_PINNED, score_bytes(p, samples), "scores",
                           &p->staged_scores, err);
}

void dp_predictor_destroy(dp_predictor *p) {
    if (!p->device)
        return;
    dp_error ignored;
    dp_device_drain(p->device, &ignored);
    dp_device_free(p->device, DP_MEMORY_DEVICE, p->scores);
    dp_device_free(p->device, DP_MEMORY_PINNED, p->staged_scores);
    dp_inference_destroy(&p->model);
}

dp_status dp_predictor_run(dp_predictor *p, int64_t first, int64_t count, dp_error *err) {
    for (int64_t i = 0; i < count; i++)
        DP_TRY(dp_rows_fill(p->rows, first + i, &p->model.staged, i, err));
    dp_pass pass = dp_inference_pass(&p->model, (dp_batch_size){count, 1});
    pass.scores = p->scores;
    dp_pass_forward(&pass);
    dp_device_copy(p->device, DP_STREAM_COMPUTE, DP_TO_HOST, p->staged_scores, p->scores,
                   score_bytes(p, count));
    return dp_device_drain(p->device, err);
}
