#include "trainer/pretrained/location.h"

#include <stdlib.h>
#include <string.h>

#include "common/files.h"
#include "trainer/models/files.h"
#include "trainer/pretrained/weight_files.h"
#include "trainer/remote/hub/repository.h"

/* How many plain names `text` joins with slashes; 0 if it is anything else. */
static int count_names(const char *text, size_t length) {
    char *copy = dp_copy_n(text, length), *rest = copy;
    int count = 0;
    for (const char *name = NULL; count >= 0 && (name = strsep(&rest, "/"));)
        count = dp_is_plain_name(name) ? count + 1 : -1;
    free(copy);
    return (int)dp_max(count, 0);
}

bool dp_is_hub_id(const char *name) {
    size_t length = strcspn(name, "@");
    const char *revision = name[length] ? name + length + 1 : "main";
    const char *dot = strrchr(name, '.');
    return count_names(name, length) == 2 && count_names(revision, strlen(revision)) > 0 &&
           !(dot && strcmp(dot, ".json") == 0) && !dp_path_exists(name);
}

/* The ref comes last, so that the cache never offers a model with half of its files. */
static dp_status fetch_small_files(dp_repository *r, const char *revision, dp_error *err) {
    DP_TRY(dp_repository_resolve(r, revision, err));
    for (dp_model_file i = 0; i < DP_MODEL_FILES; i++) {
        bool exists = false;
        DP_TRY(dp_repository_fetch(r, dp_model_file_name(i), &exists, err));
    }
    if (r->cache_only || dp_is_commit(revision))
        return DP_OK;
    return dp_hub_cache_write_ref(&r->cache, revision, r->commit, err);
}

static dp_status open_on_hub(dp_model_location *location, const char *name, dp_ticker ticker,
                             dp_error *err) {
    size_t length = strcspn(name, "@");
    location->repository = dp_copy_n(name, length);
    dp_repository r;
    dp_status status = dp_repository_open(&r, location->repository, ticker, err);
    if (status == DP_OK)
        status = fetch_small_files(&r, name[length] ? name + length + 1 : "main", err);
    if (status == DP_OK) {
        memcpy(location->commit, r.commit, sizeof location->commit);
        location->folder = dp_hub_cache_snapshot(&r.cache, r.commit);
    }
    dp_repository_close(&r);
    return status;
}

static dp_status name_location(const char *name, dp_status status, dp_error *err) {
    if (status == DP_FAULT || status == DP_BAD_INPUT)
        dp_error_prefix(err, "%s", name);
    return status;
}

dp_status dp_model_location_open(dp_model_location *location, const char *name, dp_ticker ticker,
                                 dp_error *err) {
    *location = (dp_model_location){0};
    if (dp_is_hub_id(name))
        return name_location(name, open_on_hub(location, name, ticker, err), err);
    if (!dp_path_exists(name))
        return dp_fail(err, DP_BAD_INPUT,
                       "there is no folder %s; a hub id has an owner, as in openai-community/gpt2",
                       name);
    if (dp_is_regular_file(name))
        return dp_fail(err, DP_BAD_INPUT,
                       "%s is a file; name the folder that holds config.json and model.safetensors",
                       name);
    location->folder = dp_copy(name);
    return DP_OK;
}

static dp_status refuse_missing(const dp_repository *r, const char *name, dp_error *err) {
    if (r->cache_only)
        return dp_fail(err, DP_BAD_INPUT, "%s is not in the cache %s, and HF_HUB_OFFLINE is set",
                       name, r->settings.cache);
    return dp_fail(err, DP_BAD_INPUT, "it has no %s", name);
}

static dp_status fetch_shards(dp_repository *r, const char *folder, dp_error *err) {
    dp_strings shards = {0};
    dp_status status = dp_weight_files_list(folder, &shards, err);
    for (int i = 0; status == DP_OK && i < shards.count; i++) {
        bool exists = false;
        status = dp_repository_fetch(r, shards.items[i], &exists, err);
        if (status == DP_OK && !exists)
            status = refuse_missing(r, shards.items[i], err);
    }
    dp_strings_free(&shards);
    return status;
}

static dp_status fetch_weights(dp_repository *r, const char *folder, dp_error *err) {
    bool exists = dp_hub_cache_has(&r->cache, r->commit, DP_WEIGHTS_INDEX);
    if (!exists) {
        DP_TRY(dp_repository_fetch(r, DP_WEIGHTS_FILE, &exists, err));
        if (exists)
            return DP_OK;
        DP_TRY(dp_repository_fetch(r, DP_WEIGHTS_INDEX, &exists, err));
    }
    if (exists)
        return fetch_shards(r, folder, err);
    for (int i = 0; i < DP_PICKLE_FILES; i++) {
        DP_TRY(dp_repository_has(r, dp_pickle_file_names[i], &exists, err));
        if (exists)
            return dp_refuse_pickle(dp_pickle_file_names[i], err);
    }
    return refuse_missing(r, DP_WEIGHTS_FILE, err);
}

dp_status dp_model_location_fetch_weights(const dp_model_location *location, dp_ticker ticker,
                                          dp_error *err) {
    if (!location->repository)
        return DP_OK;
    dp_repository r;
    dp_status status = dp_repository_open(&r, location->repository, ticker, err);
    memcpy(r.commit, location->commit, sizeof r.commit);
    if (status == DP_OK)
        status = fetch_weights(&r, location->folder, err);
    dp_repository_close(&r);
    return name_location(location->repository, status, err);
}

void dp_model_location_close(dp_model_location *location) {
    free(location->folder);
    free(location->repository);
    *location = (dp_model_location){0};
}
