#include "trainer/data/text/unread_fields.h"

#include "common/text.h"
#include "trainer/tokenizer/fields.h"

static const char *const thought_names[] = {"reasoning_content", "reasoning", "thinking", "thought",
                                            "thoughts"};

/* Tables that became JSON fill what a record lacks with null, NaN, "" or an empty list. */
static bool is_empty(const json_t *value) {
    const char *text = json_string_value(value);
    if (text)
        return !text[strspn(text, " \t\r\n")] || strcmp(text, "[]") == 0;
    return json_array_size(value) + json_object_size(value) == 0 && !json_is_true(value) &&
           json_number_value(value) == 0;
}

static bool has(const json_t *object, const char *name) {
    return !is_empty(json_object_get(object, name));
}

/* An absent field agrees with either. */
static bool agrees(const json_t *object, const char *name, bool is_learnt) {
    const json_t *value = dp_field(object, name);
    if (json_is_number(value))
        return json_number_value(value) == is_learnt;
    return !value || (json_is_boolean(value) && json_is_true(value) == is_learnt);
}

/* Records often keep the columns that their text or their messages were made from. */
static bool is_shown_in(const json_t *content, const json_t *value) {
    const char *text = json_string_value(value);
    if (!text || json_is_string(content))
        return text && strstr(json_string_value(content), text);
    for (size_t i = 0; i < json_array_size(content); i++) {
        if (strstr(dp_field_text(json_array_get(content, i), "content"), text))
            return true;
    }
    return false;
}

static dp_status refuse_unless_shown(const json_t *record, const json_t *content, const char *name,
                                     const char *advice, dp_error *err) {
    const json_t *value = json_object_get(record, name);
    if (is_empty(value) || is_shown_in(content, value) ||
        is_shown_in(json_object_get(record, "completion"), value))
        return DP_OK;
    return dp_fail(err, DP_BAD_INPUT, "the record's `%s` would be dropped; %s, or remove the field",
                   name, advice);
}

static dp_status refuse_dropped_content(const json_t *record, const json_t *content,
                                        bool is_example, dp_error *err) {
    static const char *const tool_names[] = {"tools", "functions", "function_call"};
    static const char *const media_names[] = {"image", "images", "audio", "video", "videos"};
    DP_TRY(refuse_unless_shown(record, content, "system",
                               "make it the first message, or the start of the text", err));
    for (int i = 0; i < DP_COUNT(tool_names); i++)
        DP_TRY(refuse_unless_shown(record, content, tool_names[i],
                                   "tools are not supported, so spell them out in the text", err));
    for (int i = 0; i < DP_COUNT(thought_names); i++)
        DP_TRY(refuse_unless_shown(record, content, thought_names[i],
                                   "put the thoughts into the answer", err));
    for (int i = 0; is_example && i < DP_COUNT(media_names); i++)
        DP_TRY(refuse_unless_shown(record, content, media_names[i],
                                   "the model sees only text, so remove the record", err));
    const json_t *completion = json_object_get(record, "completion");
    if (content != json_object_get(record, "prompt") && json_is_string(completion) &&
        !is_empty(completion) && !is_shown_in(content, completion))
        return dp_fail(err, DP_BAD_INPUT,
                       "the record's `completion` would be dropped; it goes with a `prompt`, and "
                       "not with `text` or `messages`");
    return refuse_unless_shown(record, content, "rejected", "preferences are not supported", err);
}

/* A document may be about something that has a weight, so only "none of it" counts there. */
static bool is_switched_off(const json_t *value) {
    return json_is_false(value) || (json_is_number(value) && json_number_value(value) == 0);
}

dp_status dp_refuse_unread_fields(const json_t *record, const json_t *content, bool is_example,
                                  dp_error *err) {
    static const char *const switches[] = {"label", "weight", "train"};
    DP_TRY(refuse_dropped_content(record, content, is_example, err));
    const json_t *label = dp_field(record, "label");
    if (!is_example && label && !json_is_true(label))
        return dp_fail(err, DP_BAD_INPUT,
                       "the record's `label` would be dropped; to learn it, make the text a "
                       "`prompt` and the label its `completion`, or remove the field");
    for (int i = 0; i < DP_COUNT(switches); i++) {
        if (is_example ? !agrees(record, switches[i], true)
                       : is_switched_off(dp_field(record, switches[i])))
            return dp_fail(err, DP_BAD_INPUT,
                           "the record's `%s` would be dropped, and its %s learnt like any "
                           "other; remove the record, or the field",
                           switches[i], is_example ? "answer" : "text");
    }
    return DP_OK;
}

/* Other trainers have these names for the same thing; `masked` says the opposite. */
static dp_status refuse_weights(const json_t *message, bool is_learnt, dp_error *err) {
    static const char *const names[] = {"weight", "train", "training", "loss", "masked"};
    for (int i = 0; i < DP_COUNT(names); i++) {
        if (!agrees(message, names[i], is_learnt != (strcmp(names[i], "masked") == 0)))
            return dp_fail(err, DP_BAD_INPUT,
                           "its `%s` would be dropped, and the turn %s; to learn only the last "
                           "turns, give the earlier ones as `prompt` and those as `completion`",
                           names[i], is_learnt ? "learnt in full" : "not learnt");
    }
    return DP_OK;
}

static bool has_inline_thoughts(const json_t *message) {
    const char *content = dp_field_text(message, "content"), *end = strstr(content, "</think>");
    const char *start = content + (dp_starts_with(content, "<think>") ? strlen("<think>") : 0);
    return end && start + strspn(start, " \t\r\n") < end;
}

static dp_status refuse_thoughts(const json_t *message, bool has_thoughts, bool are_shown,
                                 dp_error *err) {
    for (int i = has_thoughts ? 1 : 0; i < DP_COUNT(thought_names); i++) {
        if (has(message, thought_names[i]))
            return dp_fail(err, DP_BAD_INPUT,
                           "its thoughts in `%s` would be dropped by this chat layout; %s, or "
                           "remove the field",
                           thought_names[i],
                           has_thoughts ? "name it `reasoning_content`"
                                        : "put them into `content`");
    }
    if (has_thoughts && !are_shown &&
        (has(message, "reasoning_content") || has_inline_thoughts(message)))
        return dp_fail(err, DP_BAD_INPUT,
                       "its thoughts (`reasoning_content` or <think>) would be dropped, since the "
                       "template shows none before the last question; make each answer the "
                       "`completion` of a record, with the turns before it as `prompt`");
    return DP_OK;
}

dp_status dp_refuse_unread_turn_fields(const json_t *messages, size_t first_learnt,
                                       bool has_thoughts, size_t first_with_thoughts,
                                       dp_error *err) {
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i);
        bool is_learnt =
            i >= first_learnt && strcmp(dp_field_text(message, "role"), "assistant") == 0;
        dp_status status = refuse_weights(message, is_learnt, err);
        if (status == DP_OK && is_learnt)
            status = refuse_thoughts(message, has_thoughts, i >= first_with_thoughts, err);
        if (status != DP_OK) {
            dp_error_prefix(err, "message %zu", i + 1);
            return status;
        }
    }
    return DP_OK;
}
