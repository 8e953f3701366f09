#include "launcher/cli/flags.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/units.h"

const char *const dp_device_names[] = {"auto", "cuda", "cpu", NULL};

static dp_status set_number(const dp_flag *flag, const char *value, dp_error *err) {
    int64_t *number = flag->size ? flag->size : flag->number;
    dp_label (*label)(int64_t) = flag->size ? dp_size_label : dp_count_label;
    if ((flag->size ? dp_parse_size : dp_parse_integer)(value, number) && *number >= flag->least &&
        *number <= flag->most)
        return DP_OK;
    return dp_fail(err, DP_BAD_INPUT, "%s takes a %s from %s to %s, not '%.200s'", flag->name,
                   flag->size ? "size" : "whole number", label(flag->least).text,
                   label(flag->most).text, value);
}

static dp_status set_choice(const dp_flag *flag, const char *value, dp_error *err) {
    for (*flag->choice = 0; flag->choices[*flag->choice]; ++*flag->choice) {
        if (strcasecmp(value, flag->choices[*flag->choice]) == 0)
            return DP_OK;
    }
    dp_text choices = {0};
    dp_text_add_choices(&choices, flag->choices);
    dp_error_set(err, "%s takes %s, not '%.200s'", flag->name, choices.data, value);
    free(choices.data);
    return DP_BAD_INPUT;
}

static dp_status set(const dp_flag *flag, const char *value, dp_error *err) {
    if (flag->is_given) {
        *flag->is_given = !value;
        return value ? dp_fail(err, DP_BAD_INPUT, "%s takes no value", flag->name) : DP_OK;
    }
    if (!value || !value[0])
        return dp_fail(err, DP_BAD_INPUT, "%s needs a value", flag->name);
    if (flag->text)
        *flag->text = value;
    else if (flag->texts)
        dp_strings_add(flag->texts, dp_copy(value));
    else if (flag->choice)
        return set_choice(flag, value, err);
    else if (!flag->seconds)
        return set_number(flag, value, err);
    else if (!dp_parse_duration(value, flag->seconds) || *flag->seconds <= 0)
        return dp_fail(err, DP_BAD_INPUT, "%s takes a duration, such as 90s or 10m, not '%.200s'",
                       flag->name, value);
    return DP_OK;
}

static const dp_flag *find(const dp_flag *flags, const char *word) {
    size_t length = strcspn(word, "=");
    for (; flags->name; flags++) {
        if (strlen(flags->name) == length && strncmp(word, flags->name, length) == 0)
            return flags;
    }
    return NULL;
}

dp_status dp_flags_parse(const dp_flag *flags, int count, char *const *arguments, dp_strings *rest,
                         dp_error *err) {
    bool ended = false;
    dp_status first = DP_OK;
    dp_error later;
    for (int next = 0; next < count;) {
        const char *word = arguments[next++], *equals = strchr(word, '=');
        ended |= strcmp(word, "--") == 0;
        const dp_flag *flag = ended ? NULL : find(flags, word);
        if (!flag) {
            dp_strings_add(rest, dp_copy(word));
            continue;
        }
        const char *value = equals ? equals + 1 : NULL;
        if (!equals && !flag->is_given && next < count)
            value = arguments[next++];
        dp_status status = set(flag, value, first == DP_OK ? err : &later);
        first = first == DP_OK ? status : first;
    }
    return first;
}

dp_status dp_flags_refuse_rest(const dp_strings *rest, const char *command, dp_error *err) {
    for (int i = 0; i < rest->count; i++) {
        if (rest->items[i][0] == '-')
            return dp_fail(err, DP_BAD_INPUT, "unknown option '%.200s'; see dptrain %s --help",
                           rest->items[i], command);
    }
    return DP_OK;
}

dp_status dp_flags_parse_with_config(const dp_flag *flags, const char *command, int count,
                                     char *const *arguments, dp_strings *words, dp_error *err) {
    DP_TRY(dp_flags_parse(flags, count, arguments, words, err));
    DP_TRY(dp_flags_refuse_rest(words, command, err));
    if (words->count == 0)
        return dp_fail(err, DP_BAD_INPUT, "no config file was given; see dptrain %s --help",
                       command);
    return DP_OK;
}
