/* Keys in words: what each takes, and the reference tables. */
#include <stdlib.h>
#include <string.h>

#include "common/units.h"
#include "launcher/config/keys.h"

static dp_label bound(const dp_key *key, double value) {
    if (key->type == DP_KEY_SIZE)
        return dp_size_label((int64_t)value);
    return value >= 1 && value < 1e9 ? dp_count_label((int64_t)value) : dp_number_label(value);
}

static void add_range(dp_text *text, const dp_key *key) {
    if (key->type == DP_KEY_INTEGER && key->max >= 0x1p63)
        dp_text_add(text, " of %s or more", bound(key, key->min).text);
    else
        dp_text_add(text, " from %s to %s%s", bound(key, key->min).text,
                    key->below_max ? "below " : "", bound(key, key->max).text);
}

char *dp_key_expectation(const dp_key *key) {
    static const struct {
        const char *words;
        bool has_range;
    } types[] = {
        [DP_KEY_INTEGER] = {"a whole number", true},
        [DP_KEY_NUMBER] = {"a number", true},
        [DP_KEY_PAIR] = {"a list of two numbers", true},
        [DP_KEY_BOOL] = {"true or false", false},
        [DP_KEY_CHOICE] = {"", false},
        [DP_KEY_SIZE] = {"a size, such as 25MiB,", true},
        [DP_KEY_DURATION] = {"a duration of a second or more, such as 90s or 10m", false},
        [DP_KEY_STEPS] = {"a whole number of steps, or a percentage such as 5%", false},
        [DP_KEY_INTERVAL] = {"a whole number of steps, or a duration such as 10m", false},
        [DP_KEY_RANGE] = {"a step, or a range of them such as 10-12", false},
        [DP_KEY_PATH] = {"a path", false},
        [DP_KEY_PATHS] = {"a path, a glob or a list of them", false},
        [DP_KEY_TEXT] = {"a name", false},
        [DP_KEY_TEXTS] = {"a name or a list of them", false},
        [DP_KEY_SIZES] = {"a list, such as [256, 128], of whole numbers", true},
        [DP_KEY_OPTIONS] = {"a map of names to values", false},
    };
    dp_text text = {0};
    if (key->word)
        dp_text_add(&text, "%s or ", key->word);
    if (key->choices)
        dp_text_add_choices(&text, key->choices);
    bool is_address = key->may_be_remote && key->type == DP_KEY_PATH;
    dp_text_add(&text, "%s%s%s", key->choices && key->type == DP_KEY_PATH ? ", or " : "",
                is_address ? "an address" : types[key->type].words,
                key->may_be_hub_id ? " or a hub id" : "");
    if (types[key->type].has_range)
        add_range(&text, key);
    return text.data;
}

char *dp_config_reference(void) {
    static const char *const on_resuming[] = {"", "guarded", "fixed", "fixed"};
    dp_text text = {0};
    for (int i = 0; i < dp_key_count; i++) {
        const dp_key *key = &dp_keys[i];
        size_t section = strcspn(key->name, ".");
        if (i == 0 || strncmp(key->name, dp_keys[i - 1].name, section + 1) != 0)
            dp_text_add(&text,
                        "%s### %.*s\n\n| Key | Default | Takes | On resuming | Meaning "
                        "|\n|---|---|---|---|---|\n",
                        i == 0 ? "" : "\n", (int)section, key->name);
        char *takes = dp_key_expectation(key);
        dp_text_add(&text, "| `%s` | ", key->name + section + 1);
        if (key->fallback)
            dp_text_add(&text, "`%s`", key->fallback);
        else
            dp_text_add(&text, "%s", key->required ? "required" : "none");
        dp_text_add(&text, " | %s | %s | %s |\n", takes, on_resuming[key->effect], key->help);
        free(takes);
    }
    return text.data;
}
