/* What other programs need in a model's small files: Transformers 4 and llama.cpp's converter. */
#pragma once

#include "trainer/models/files.h"

/* It follows tokenizer.json to the letter. */
#define DP_PLAIN_TOKENIZER_CLASS "PreTrainedTokenizerFast"

/* Makes Transformers 4 and 5 read tokenizer_config.json alike. It changes no token. */
void dp_tokenizer_config_make_portable(dp_model_files *files);
/* The files as an exported folder has them. Training must not go on from these, since a chat
 * model's end token changes. The caller frees them. */
dp_model_files dp_model_files_for_export(const dp_model_files *files);
