/* The model section of a config, to and from a model's options. */
#pragma once

#include "launcher/config/config.h"

/* Of a model that the keys alone describe, with that vocabulary. They are complete. */
dp_model_options dp_model_keys_read(const dp_config *config, int64_t vocab_size);
/* Refuses a key that is set to something else than the model of model.from has. */
dp_status dp_model_keys_compare(const dp_config *config, const dp_model_options *options,
                                dp_error *err);
/* Writes complete options into the keys and config->model.settled. Equal models get equal keys. */
void dp_model_keys_write(dp_config *config, const dp_model_options *options);
