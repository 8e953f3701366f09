#include "trainer/data/files/holdout.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "common/files.h"
#include "common/log.h"

/* A stamp finds a file under another name, and a name finds another copy of a remote one. */
static void stamp_key(const dp_data_file *file, char key[24]) {
    snprintf(key, 24, "%016" PRIx64, file->stamp);
}

static json_t *keys_of(const dp_file_list *list) {
    json_t *keys = json_object();
    for (int i = 0; i < list->count; i++) {
        char stamp[24];
        stamp_key(&list->files[i], stamp);
        json_object_set_new_nocheck(keys, stamp, json_true());
        json_object_set_new_nocheck(keys, list->files[i].name, json_true());
    }
    return keys;
}

static bool is_named(const dp_strings *patterns, const char *name) {
    bool found = false;
    for (int i = 0; !found && i < patterns->count; i++) {
        char *path = dp_path_absolute(patterns->items[i]);
        found = strcmp(patterns->items[i], name) == 0 || strcmp(path, name) == 0;
        free(path);
    }
    return found;
}

static bool are_equal(const dp_strings *a, const dp_strings *b) {
    bool equal = a->count == b->count;
    for (int i = 0; equal && i < a->count; i++)
        equal = strcmp(a->items[i], b->items[i]) == 0;
    return equal;
}

/* Sets is_shared for each training file, and counts them. */
static int find_shared(const dp_file_list *train, const dp_file_list *validation, bool *is_shared) {
    json_t *keys = keys_of(validation);
    int shared = 0;
    for (int i = 0; i < train->count; i++) {
        char stamp[24];
        stamp_key(&train->files[i], stamp);
        is_shared[i] = json_object_get(keys, stamp) || json_object_get(keys, train->files[i].name);
        shared += is_shared[i];
    }
    json_decref(keys);
    return shared;
}

static dp_status leave_out(dp_matched_files train, dp_matched_files validation, bool filters,
                           bool tells, bool *is_shared, dp_error *err) {
    int shared = find_shared(train.list, validation.list, is_shared), at = 0;
    if (shared == 0)
        return DP_OK;
    while (!is_shared[at])
        at++;
    const char *first = train.list->files[at].name;
    bool is_all = shared == train.list->count;
    if (is_all &&
        (are_equal(train.patterns, validation.patterns) || is_named(train.patterns, first))) {
        if (tells)
            dp_log_info("every training file is a validation file too, so the validation loss "
                        "says nothing about new data");
        return DP_OK;
    }
    if (!filters) {
        if (tells)
            dp_log_warning("%s is validated on, and trained on too, since data.filter is false",
                           first);
        return DP_OK;
    }
    if (is_all)
        return dp_fail(err, DP_BAD_INPUT,
                       "it matches only validation files, such as %s, so none is left to train on",
                       first);
    if (tells)
        dp_log_info("validation files left out of training: %d, such as %s", shared, first);
    dp_file_list_drop(train.list, is_shared);
    return DP_OK;
}

dp_status dp_leave_out_validation_files(dp_matched_files train, dp_matched_files validation,
                                        bool filters, bool tells, dp_error *err) {
    bool *is_shared = DP_NEW_ARRAY(bool, train.list->count + 1);
    dp_status status = leave_out(train, validation, filters, tells, is_shared, err);
    free(is_shared);
    return status;
}
