/* Runs a model of tables or arrays on rows, a few at a time. */
#pragma once

#include "trainer/data/tables/rows.h"
#include "trainer/infer/inference.h"

/* Starts zeroed, and must not move. Borrows the device and the rows. */
typedef struct {
    dp_device *device;
    const dp_rows *rows;
    dp_inference model;
    int64_t most_samples;
    /* The first are on the device, and the second in pinned memory. */
    float *scores, *staged_scores;
} dp_predictor;

/* The caller destroys it, also on failure. */
dp_status dp_predictor_create(dp_predictor *predictor, dp_device *device,
                              const dp_model_options *model, const dp_rows *rows, dp_error *err);
void dp_predictor_destroy(dp_predictor *predictor);
/* Leaves the scores of up to `most_samples` samples in `staged_scores`. */
dp_status dp_predictor_run(dp_predictor *predictor, int64_t first, int64_t count, dp_error *err);
