/* A model as a folder that Hugging Face's Transformers loads. */
#pragma once

#include "trainer/checkpoint/verify.h"
#include "trainer/formats/safetensors.h"

typedef struct {
    const dp_tensor_list *weights; /* They are in host memory. */
    const dp_model_files *files;
    const char *run_id;
    int64_t step;
} dp_export;

/* Writes `run_dir`/model, which appears whole or not at all. In one that exists, it replaces only
 * its own files. */
dp_status dp_export_model(const char *run_dir, const dp_export *export, dp_ticker ticker,
                          dp_error *err);
bool dp_export_belongs_to(const char *run_dir, const char *run_id);
/* Reads the model in `folder` in full, if it is of the state's run and at least of `lowest_step`,
 * and gives its step. That is -1 if there is no such model, or on failure. */
dp_status dp_export_verify(dp_verifier *verifier, const char *folder, const dp_state *state,
                           int64_t lowest_step, int64_t *step, dp_error *err);

/* Writes a copy of a model into `folder`, which must be new or empty, and is left so on failure. */
dp_status dp_export_copy(const char *folder, const dp_model_files *files, dp_tensor_source weights,
                         dp_dtype dtype, dp_ticker ticker, dp_error *err);
