/* A folder of token shards, with the files of the tokenizer that made them. It is written under
 * another name, so a kill never leaves one that looks whole. */
#pragma once

#include "trainer/data/text/tokenize.h"

/* `folder` must be missing or empty. */
dp_status dp_shard_folder_make(const char *folder, const dp_file_list *list,
                               const dp_tokenize_options *options, dp_shard_totals *totals,
                               dp_error *err);
