/* Where a model or a tokenizer comes from: a folder, or a repository on the Hugging Face hub, named
 * as owner/name or owner/name@revision, which is fetched into Hugging Face's own cache. */
#pragma once

#include "common/ticker.h"

/* Starts zeroed. */
typedef struct {
    char *folder;     /* It holds the files, or links to them. */
    char *repository; /* NULL for a plain folder. */
    char commit[41];
} dp_source;

/* Whether `name` is taken for a hub id: it has the form of one, and no such path exists. */
bool dp_source_is_on_hub(const char *name);
/* Fetches those of trainer/models/files.h's files that the repository has. If the hub cannot be
 * reached, the cache serves. The caller closes the source, also on failure. */
dp_status dp_source_open(dp_source *source, const char *name, dp_ticker ticker, dp_error *err);
/* Fetches the weights too, from the same commit. */
dp_status dp_source_fetch_weights(const dp_source *source, dp_ticker ticker, dp_error *err);
void dp_source_close(dp_source *source);
