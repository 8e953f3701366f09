/* Writes a conversation out as its template would. */
#include "common/alloc.h"
#include "trainer/tokenizer/example.h"
#include "trainer/tokenizer/fields.h"
#include "trainer/tokenizer/parts.h"

/* Llama 3.2 puts in today's date, but a run must not depend on the day: this is its fallback. */
static const char date_lines[] =
    "Cutting Knowledge Date: December 2023\nToday Date: 26 Jul 2024\n\n";

static bool has_role(const json_t *message, const char *role) {
    const json_t *value = dp_field(message, "role");
    return json_string_length(value) == strlen(role) && !strcmp(json_string_value(value), role);
}

static dp_span span_of(const json_t *string) {
    return (dp_span){json_is_string(string) ? json_string_value(string) : "",
                     json_string_length(string)};
}

static dp_span content_of(const json_t *message) {
    return span_of(dp_field(message, "content"));
}

static dp_status check_message(const json_t *message, dp_error *err) {
    static const char *const tool_fields[] = {"tool_calls", "function_call", "tools", "functions"};
    if (!json_is_string(dp_field(message, "role")))
        return dp_fail(err, DP_BAD_INPUT, "it must be an object with a `role` and a `content`");
    if (has_role(message, "tool"))
        return dp_fail(err, DP_BAD_INPUT, "tool calls and their results are not supported");
    for (int i = 0; i < DP_COUNT(tool_fields); i++) {
        const json_t *value = dp_field(message, tool_fields[i]);
        if (value && (!json_is_array(value) || json_array_size(value)))
            return dp_fail(err, DP_BAD_INPUT, "it has `%s`, and tool calls are not supported",
                           tool_fields[i]);
    }
    if (!has_role(message, "system") && !has_role(message, "user") &&
        !has_role(message, "assistant"))
        return dp_fail(err, DP_BAD_INPUT, "the role must be system, user or assistant, not '%.40s'",
                       dp_field_text(message, "role"));
    if (!json_is_string(dp_field(message, "content")))
        return dp_fail(err, DP_BAD_INPUT, "`content` must be a string");
    return DP_OK;
}

static dp_status check_messages(const json_t *messages, dp_error *err) {
    if (json_array_size(messages) == 0)
        return dp_fail(err, DP_BAD_INPUT, "`messages` must be a list of at least one message");
    for (size_t i = 0; i < json_array_size(messages); i++) {
        if (check_message(json_array_get(messages, i), err) != DP_OK) {
            dp_error_prefix(err, "message %zu", i + 1);
            return DP_BAD_INPUT;
        }
    }
    return DP_OK;
}

/* Python's string methods, which the templates use. */

static bool is_python_space(int32_t code) {
    return dp_unicode_is_space(code) || (code >= 0x1c && code <= 0x1f);
}

static bool is_newline(int32_t code) {
    return code == '\n';
}

static dp_span strip_left(dp_span text, bool (*strips)(int32_t code)) {
    return dp_span_part(text, dp_skip_forward(text, 0, strips), text.length);
}

static dp_span strip(dp_span text, bool (*strips)(int32_t code)) {
    return strip_left(dp_span_part(text, 0, dp_skip_back(text, text.length, strips)), strips);
}

static dp_span before_first(dp_span text, const char *tag) {
    const char *at = memmem(text.data, text.length, tag, strlen(tag));
    return at ? dp_span_part(text, 0, (size_t)(at - text.data)) : text;
}

static dp_span after_last(dp_span text, const char *tag) {
    for (size_t at; (at = before_first(text, tag).length) < text.length;)
        text = dp_span_part(text, at + strlen(tag), text.length);
    return text;
}

static bool is_tool_response(dp_span text) {
    const char *opening = "<tool_response>", *closing = "</tool_response>";
    return text.length >= strlen(closing) && dp_starts_with(text.data, opening) &&
           strcmp(text.data + text.length - strlen(closing), closing) == 0;
}

size_t dp_chat_last_question(const json_t *messages) {
    for (size_t i = json_array_size(messages); i-- > 0;) {
        const json_t *message = json_array_get(messages, i);
        if (has_role(message, "user") && !is_tool_response(content_of(message)))
            return i;
    }
    return json_array_size(messages) - 1;
}

typedef struct {
    const dp_chat_style *style;
    const dp_chat_markers *markers;
    const json_t *messages;
    size_t last_question, first_learnt;
    dp_script script;
} writer;

static void put_span(writer *w, dp_span text) {
    dp_text_add_bytes(&w->script.text, text.data, text.length);
}

static void put(writer *w, const char *text) {
    if (text)
        put_span(w, (dp_span){text, strlen(text)});
}

static void put_header(writer *w, const char *role) {
    put(w, w->markers->before_role);
    put(w, role);
    put(w, w->markers->after_role);
}

/* Thoughts before the last question are dropped; the last message has a block even without any. */
static void put_thoughtful_answer(writer *w, size_t index) {
    const json_t *message = json_array_get(w->messages, index);
    const json_t *reasoning = dp_field(message, "reasoning_content");
    dp_span content = content_of(message), thought = span_of(reasoning);
    dp_span first_part = before_first(content, "</think>");
    if (!json_is_string(reasoning) && first_part.length < content.length) {
        thought = strip(after_last(first_part, "<think>"), is_newline);
        content = strip_left(after_last(content, "</think>"), is_newline);
    }
    bool is_last = index + 1 == json_array_size(w->messages);
    if (index > w->last_question && (is_last || thought.length)) {
        put(w, "<think>\n");
        put_span(w, strip(thought, is_newline));
        put(w, "\n</think>\n\n");
        content = strip_left(content, is_newline);
    }
    put_span(w, content);
}

static void put_message(writer *w, size_t index) {
    const json_t *message = json_array_get(w->messages, index);
    bool is_answer = has_role(message, "assistant");
    put_header(w, dp_field_text(message, "role"));
    size_t start = w->script.text.length;
    if (w->style->has_date && index == 0 && has_role(message, "system"))
        put(w, date_lines);
    if (is_answer && w->style->has_thoughts)
        put_thoughtful_answer(w, index);
    else if (w->style->format == DP_CHAT_LLAMA3)
        put_span(w, strip(content_of(message), is_python_space));
    else
        put_span(w, content_of(message));
    put(w, w->markers->end);
    if (is_answer && index >= w->first_learnt)
        DP_APPEND(w->script.answers, w->script.answer_count,
                  (dp_answer){start, w->script.text.length});
    put(w, w->markers->after_end);
}

static dp_status encode(dp_encoder *encoder, const json_t *messages, size_t first_learnt,
                        bool opens_answer, dp_example *out, dp_error *err) {
    DP_TRY(check_messages(messages, err));
    const dp_chat_style *style = &dp_encoder_tokenizer(encoder)->chat;
    if (style->format == DP_CHAT_AUTO)
        return dp_fail(err, DP_BAD_INPUT, "no chat format was chosen");
    writer w = {style, dp_chat_markers_of(style->format), messages, dp_chat_last_question(messages),
                first_learnt};
    put(&w, style->begin);
    const char *default_system = style->has_date ? date_lines : style->default_system;
    if (default_system && !has_role(json_array_get(messages, 0), "system")) {
        put_header(&w, "system");
        put(&w, default_system);
        put(&w, w.markers->end);
        put(&w, w.markers->after_end);
    }
    for (size_t i = 0; i < json_array_size(messages); i++)
        put_message(&w, i);
    if (opens_answer) {
        put_header(&w, "assistant");
        put(&w, style->opens_thought ? "<think>\n" : "");
    }
    return dp_script_encode(encoder, &w.script, out, err);
}

dp_status dp_chat_encode(dp_encoder *encoder, const json_t *messages, bool opens_answer,
                         dp_example *out, dp_error *err) {
    return encode(encoder, messages, 0, opens_answer, out, err);
}

dp_status dp_chat_encode_from(dp_encoder *encoder, const json_t *messages, size_t first_learnt,
                              dp_example *out, dp_error *err) {
    return encode(encoder, messages, first_learnt, false, out, err);
}

bool dp_chat_has_thoughts(const dp_tokenizer *tokenizer) {
    return tokenizer->chat.has_thoughts;
}
