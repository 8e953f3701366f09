#include "trainer/pretrained/weight_files.h"

#include <stdlib.h>

#include "common/files.h"
#include "trainer/formats/json_limit.h"
#include "trainer/formats/signature.h"
#include "trainer/remote/hub/cache.h"

const char *const dp_pickle_file_names[] = {"pytorch_model.bin", "pytorch_model.bin.index.json"};

dp_status dp_refuse_pickle(const char *name, dp_error *err) {
    return dp_fail(err, DP_BAD_INPUT,
                   "it has only pickled weights (%s), which are not read; Transformers' "
                   "save_pretrained converts them to safetensors",
                   name);
}

dp_status dp_weight_files_of_index(json_t *index, dp_strings *names, dp_error *err) {
    const char *tensor = NULL;
    json_t *file = NULL;
    json_object_foreach (json_object_get(index, "weight_map"), tensor, file) {
        if (!json_is_string(file) || !dp_is_plain_name(json_string_value(file)))
            return dp_fail(err, DP_BAD_INPUT, "it must name a file beside it for %.200s", tensor);
        dp_strings_add(names, dp_copy(json_string_value(file)));
    }
    if (names->count == 0)
        return dp_fail(err, DP_BAD_INPUT, "it has no weight_map");
    dp_strings_sort_unique(names);
    return DP_OK;
}

static dp_status parse_index(const dp_text *text, dp_strings *names, dp_error *err) {
    const char *wrong_format =
        dp_describe_wrong_format(DP_GIVEN_AS_MODEL, text->data, text->length);
    if (wrong_format)
        return dp_fail(err, DP_BAD_INPUT, "it is %s", wrong_format);
    json_error_t problem;
    json_t *index = json_loadb(text->data, text->length, 0, &problem);
    dp_status status = index
                           ? dp_weight_files_of_index(index, names, err)
                           : dp_fail(err, DP_BAD_INPUT, "line %d: %s", problem.line, problem.text);
    json_decref(index);
    return status;
}

static dp_status read_index(const char *folder, dp_strings *names, dp_error *err) {
    char *path = dp_format("%s/" DP_WEIGHTS_INDEX, folder);
    dp_text text = {0};
    dp_status status = dp_file_read(path, 64 * DP_MIB, &text, err);
    if (status == DP_OK)
        status = dp_json_check_count("", path, dp_json_value_count(text.data, text.length),
                                     DP_MOST_HEADER_VALUES, err);
    if (status == DP_OK && (status = parse_index(&text, names, err)) != DP_OK)
        dp_error_prefix(err, "%s", path);
    free(text.data);
    free(path);
    return status;
}

dp_status dp_weight_files_list(const char *folder, dp_strings *names, dp_error *err) {
    if (dp_folder_has(folder, DP_WEIGHTS_FILE)) {
        dp_strings_add(names, dp_copy(DP_WEIGHTS_FILE));
        return DP_OK;
    }
    if (dp_folder_has(folder, DP_WEIGHTS_INDEX))
        return read_index(folder, names, err);
    dp_error_set(err, "it has no " DP_WEIGHTS_FILE);
    for (int i = 0; i < DP_PICKLE_FILES; i++) {
        if (dp_folder_has(folder, dp_pickle_file_names[i]))
            dp_refuse_pickle(dp_pickle_file_names[i], err);
    }
    dp_error_prefix(err, "%s", folder);
    return DP_BAD_INPUT;
}
