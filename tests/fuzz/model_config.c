/* A config.json that is accepted can be written and read back, and a shard index names only files
 * of its own folder. */
#include <string.h>

#include "tests/fuzz/support.h"
#include "trainer/models/model.h"
#include "trainer/pretrained/weight_files.h"

static void check_config(const json_t *config) {
    dp_model_options options, again;
    dp_error err;
    if (dp_model_read_config(config, &options, &err) != DP_OK)
        return;
    if (dp_family_lists(options.family, "model.heads"))
        REQUIRE(options.head_size > 0 && options.heads % options.kv_heads == 0);
    json_t *written = dp_model_describe(&options);
    REQUIRE(dp_model_read_config(written, &again, &err) == DP_OK);
    json_t *rewritten = dp_model_describe(&again);
    REQUIRE(json_equal(written, rewritten));
    json_decref(written);
    json_decref(rewritten);
}

static void check_index(json_t *index) {
    dp_strings names = {0};
    dp_error err;
    dp_status status = dp_weight_files_of_index(index, &names, &err);
    for (int i = 0; status == DP_OK && i < names.count; i++)
        REQUIRE(!strchr(names.items[i], '/'));
    dp_strings_free(&names);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    json_t *json = json_loadb((const char *)data, size, 0, NULL);
    if (json_is_object(json)) {
        check_config(json);
        check_index(json);
    }
    json_decref(json);
    return 0;
}
