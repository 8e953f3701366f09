/* One repository in huggingface_hub's cache:
 *
 *   models--OWNER--NAME/blobs/ETAG              the contents, once they are whole
 *                      /snapshots/COMMIT/FILE   a link to a blob
 *                      /.no_exist/COMMIT/FILE   empty: that commit has no such file
 *                      /refs/REVISION           the commit that it named when last asked
 *   .locks/models--OWNER--NAME/ETAG.lock        held with flock while a blob is written */
#pragma once

#include "common/ticker.h"

enum { DP_COMMIT_SIZE = 41 };

typedef struct {
    char *folder, *locks;
} dp_hub_cache;

/* Creates nothing. */
dp_hub_cache dp_hub_cache_of(const char *root, const char *repository);
void dp_hub_cache_free(dp_hub_cache *cache);

bool dp_is_commit(const char *text);
/* Whether a name that a server chose is safe as a file's name and in an address. */
bool dp_is_plain_name(const char *name);

/* False if the cache does not know the revision. */
bool dp_hub_cache_read_ref(const dp_hub_cache *cache, const char *revision,
                           char commit[DP_COMMIT_SIZE]);
dp_status dp_hub_cache_write_ref(const dp_hub_cache *cache, const char *revision,
                                 const char *commit, dp_error *err);

/* The caller frees these. */
char *dp_hub_cache_snapshot(const dp_hub_cache *cache, const char *commit);
char *dp_hub_cache_blob(const dp_hub_cache *cache, const char *etag);

bool dp_hub_cache_has(const dp_hub_cache *cache, const char *commit, const char *name);
bool dp_hub_cache_knows_missing(const dp_hub_cache *cache, const char *commit, const char *name);
/* A failure only costs a question next time. */
void dp_hub_cache_note_missing(const dp_hub_cache *cache, const char *commit, const char *name);

/* Waits for the blob's lock, which lasts until the caller closes *descriptor (unless it is -1). */
dp_status dp_hub_cache_lock(const dp_hub_cache *cache, const char *etag, dp_ticker ticker,
                            int *descriptor, dp_error *err);
/* Puts a blob into a snapshot. The caller holds its lock. */
dp_status dp_hub_cache_link(const dp_hub_cache *cache, const char *commit, const char *name,
                            const char *etag, dp_error *err);
