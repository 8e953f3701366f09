/* The folder of tokenized and staged data, which jobs share. An entry is built aside under a lock
 * that dies with its holder, and gets its name when it is whole. */
#pragma once

#include "common/ticker.h"

/* `setting` is data.cache_dir, or NULL for the user's cache. The caller frees *out, which is
 * absolute and may not exist yet. */
dp_status dp_cache_part(const char *setting, const char *part, char **out, dp_error *err);

typedef struct {
    char *aside; /* An empty folder to build in. */
    int lock;
} dp_cache_claim;

/* Waits for as long as another job builds that entry, so look for it again afterwards. The caller
 * releases the claim, also on failure, which removes what is left in `aside`. */
dp_status dp_cache_claim_entry(dp_cache_claim *claim, const char *folder, const char *name,
                               dp_ticker ticker, dp_error *err);
void dp_cache_release(dp_cache_claim *claim);
