/* What a config points to: its model, its tokenizer and its data. */
#pragma once

#include "launcher/config/config.h"
#include "trainer/data/dataset.h"
#include "trainer/options.h"
#include "trainer/pretrained/pretrained.h"

/* Starts zeroed, and must not move. */
typedef struct {
    bool only_look; /* Set by the caller: fetch no weights, tokenize nothing and write nothing. */
    /* These three are settled with the model. */
    dp_tokenizer *tokenizer; /* NULL for none. */
    bool sequence_is_auto;
    dp_pretrained pretrained; /* On rank 0 only. */
    /* The model's files came from a checkpoint, or from model.from. */
    bool is_trained;
    dp_dataset dataset;
} dp_inputs;

/* Collective. Settles the model's keys, its vocabulary and the longest that the sequence can be,
 * without reading any data or weights. */
dp_status dp_inputs_settle_model(dp_inputs *inputs, dp_group *group, dp_config *config,
                                 dp_error *err);
/* Collective, after that. Opens the data, which may shorten an "auto" sequence. Tables and arrays
 * settle the model's sizes. */
dp_status dp_inputs_open_data(dp_inputs *inputs, dp_group *group, dp_config *config, dp_error *err);
/* Whether data.train names token files, which need no tokenizer. It goes by the names alone. */
bool dp_config_names_token_files(const dp_config *config);
/* After both. Tells the trainer which weights to start from, and what to write beside those that it
 * saves. The options borrow from the inputs. */
void dp_inputs_offer_model(dp_inputs *inputs, const dp_config *config, dp_train_options *options);
/* Also after a failure. */
void dp_inputs_close(dp_inputs *inputs);
