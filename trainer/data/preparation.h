/* From patterns to a corpus, by way of the cache for what is remote or not tokens yet. */
#pragma once

#include "trainer/data/dataset.h"

/* Fills an empty list, which the caller frees, also on failure. It is not complete if only_look is
 * in the way. */
dp_status dp_text_files_find(const dp_strings *patterns, const dp_data_options *options,
                             dp_group *group, dp_file_list *list, bool *is_complete, dp_error *err);
/* `list` is finished and complete. Sets *out to NULL if only_look is in the way. The caller
 * releases it, also on failure. Text that gets no full hash later is checked in full now. */
dp_status dp_corpus_prepare(const dp_file_list *list, bool gets_hashed,
                            const dp_data_options *options, dp_group *group, dp_corpus **out,
                            dp_error *err);
