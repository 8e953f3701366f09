#include "trainer/data/text/unread_fields.h"

#include <strings.h>

#include "common/text.h"
#include "trainer/tokenizer/fields.h"

static const char *const thought_names[] = {"reasoning_content", "reasoning", "thinking",
                                            "thought",           "thoughts",  NULL};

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

static bool agrees(const json_t *value, bool is_learnt) {
    if (json_is_number(value))
        return json_number_value(value) == is_learnt;
    return json_is_null(value) || (json_is_boolean(value) && json_is_true(value) == is_learnt);
}

/* `names` ends with NULL. */
static bool is_among(const char *name, const char *const *names) {
    while (*names && strcasecmp(name, *names) != 0)
        names++;
    return *names != NULL;
}

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

typedef enum { OF_ALL, OF_DOCUMENTS, OF_EXAMPLES } scope;

/* Fields that hold something to learn or to learn from, by their names in public data sets. */
static const struct {
    const char *const *names;
    dp_field_place place;
    const char *advice;
    scope scope;
    bool is_never_repeated;
} contents[] = {
    {NAMES("system", "system_prompt", "system_message", "system_instruction", "systemPrompt",
           "systemInstruction"),
     DP_IN_OPENING, "make it the first message, or the start of the text"},
    {NAMES("tools", "functions", "function_call", "tool_calls"), DP_IN_ANY,
     "tools are not supported, so spell them out in the text"},
    {thought_names, DP_IN_THOUGHTS, "put the thoughts into the answer"},
    {NAMES("image", "images", "audio", "audios", "video", "videos"), DP_IN_ANY,
     "the model sees only text, so remove the record", OF_EXAMPLES},
    {NAMES("rejected", "rejected_response", "rejected_messages", "non_preferred_output"), DP_IN_ANY,
     "preferences are not supported", .is_never_repeated = true},
    {NAMES("prompt", "instruction", "input", "inputs", "question", "query", "context"),
     DP_IN_QUESTION, "make it part of a `prompt` that has a `completion`, or of a user's message"},
    {NAMES("completion", "response", "output", "answer", "chosen"), DP_IN_ANSWER,
     "an answer is learnt as the `completion` of a `prompt`, or as an assistant's message"},
    /* Beside an example's answer, these are the reference that it was graded by. */
    {NAMES("solution", "target", "targets", "answers", "continuation"), DP_IN_ANSWER,
     "make the text a `prompt` and this its `completion`", OF_DOCUMENTS},
    {NAMES("text", "messages", "conversation", "conversations", "history"), DP_IN_ANY,
     "only `messages`, or else `prompt` and `completion`, or else `text` is read, so put it there"},
};

static dp_status refuse_content(dp_read_fields read, const char *name, const json_t *value,
                                dp_error *err) {
    for (int i = 0; i < DP_COUNT(contents); i++) {
        if (contents[i].scope == (read.text ? OF_EXAMPLES : OF_DOCUMENTS) ||
            !is_among(name, contents[i].names))
            continue;
        dp_field_place place = contents[i].place;
        bool is_answer = place == DP_IN_ANSWER && (json_is_number(value) || json_is_false(value));
        if (!is_answer && is_empty(value))
            return DP_OK;
        if (!contents[i].is_never_repeated && dp_field_is_repeated(read, value, place))
            return DP_OK;
        if (strcmp(name, "text") == 0 && dp_field_spells_out(read, value))
            return DP_OK;
        return dp_fail(err, DP_BAD_INPUT,
                       "the record's `%s` would be dropped; %s, or remove the field", name,
                       contents[i].advice);
    }
    return DP_OK;
}

/* A document may be about something that has a weight, so only "none of it" counts there. */
static bool is_switched_off(const json_t *value) {
    return json_is_false(value) || (json_is_number(value) && json_number_value(value) == 0);
}

static dp_status refuse_switch(bool is_example, const char *name, const json_t *value,
                               dp_error *err) {
    if (!is_example && strcasecmp(name, "label") == 0 && !json_is_true(value))
        return dp_fail(err, DP_BAD_INPUT,
                       "the record's `%s` would be dropped; to learn it, make the text a "
                       "`prompt` and the label its `completion`, or remove the field",
                       name);
    if (!is_among(name, NAMES("label", "kto_tag", "weight", "sample_weight", "loss_weight",
                              "loss_mask", "train", "trainable")) ||
        (is_example ? agrees(value, true) : !is_switched_off(value)))
        return DP_OK;
    return dp_fail(err, DP_BAD_INPUT,
                   "the record's `%s` would be dropped, and its %s learnt like any other; remove "
                   "the record, or the field",
                   name, is_example ? "answer" : "text");
}

dp_status dp_refuse_unread_fields(json_t *record, dp_read_fields read, dp_error *err) {
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach (record, name, value) {
        if (json_is_null(value) || value == read.text || value == read.messages ||
            value == read.prompt || value == read.completion)
            continue;
        DP_TRY(refuse_content(read, name, value, err));
        DP_TRY(refuse_switch(!read.text, name, value, err));
    }
    return DP_OK;
}

/* Other trainers have these names for the same thing. `masked` says the opposite, and so does a
 * `mask` that is true or false, while one that is a number multiplies the loss. */
static dp_status refuse_weights(json_t *message, bool is_learnt, dp_error *err) {
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach (message, name, value) {
        bool is_opposite = strcasecmp(name, "masked") == 0 ||
                           (strcasecmp(name, "mask") == 0 && json_is_boolean(value));
        if (is_among(name,
                     NAMES("weight", "train", "training", "trainable", "learn", "loss", "loss_mask",
                           "step_loss_mask", "loss_weight", "loss_scale", "mask", "masked")) &&
            !agrees(value, is_learnt != is_opposite))
            return dp_fail(err, DP_BAD_INPUT,
                           "its `%s` would be dropped, and the turn %s; to learn only the last "
                           "turns, give the earlier ones as `prompt` and those as `completion`",
                           name, is_learnt ? "learnt in full" : "not learnt");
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
    for (int i = has_thoughts ? 1 : 0; thought_names[i]; i++) {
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
        json_t *message = json_array_get(messages, i);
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
