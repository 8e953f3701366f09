/* Examples whose loss counts only the answers: conversations, and prompts with completions. */
#pragma once

#include <jansson.h>

#include "trainer/tokenizer/encoder.h"

/* In the order of data.chat_format's words. */
typedef enum { DP_CHAT_AUTO, DP_CHAT_CHATML, DP_CHAT_LLAMA3 } dp_chat_format;

/* Starts zeroed, and may be filled again and again. */
typedef struct {
    dp_ids ids;
    uint8_t *is_answer; /* For each id: whether predicting it counts in the loss. */
} dp_example;

void dp_example_free(dp_example *example);

/* Whether the tokenizer came with a chat template, known or not. */
bool dp_chat_has_template(const dp_tokenizer *tokenizer);
/* Chooses the style of conversations; call it before the functions below, and before threads share
 * the tokenizer. DP_CHAT_AUTO refuses a missing or unknown template. A named format keeps a known
 * template of its kind, and otherwise puts its plain one among the tokenizer's files, so that an
 * export is prompted as it was trained. */
dp_status dp_chat_choose(dp_tokenizer *tokenizer, dp_chat_format format, dp_error *err);
/* Of the chosen style; with dp_tokenizer_fingerprint, it decides a conversation's ids. */
uint64_t dp_chat_fingerprint(const dp_tokenizer *tokenizer);
/* The token that ends an answer, where generation should stop; DP_NO_TOKEN before the choice. */
int32_t dp_chat_end_of_turn(const dp_tokenizer *tokenizer);

/* Replaces `out` with the ids of Transformers' apply_chat_template. `messages` is any JSON value,
 * or NULL; all but a list of {"role", "content"} is DP_BAD_INPUT, and the caller adds file and
 * line. The answers are the assistant's texts, each with its end-of-turn token; there may be none.
 * `opens_answer` ends with the header of the assistant's next turn, for generation. */
dp_status dp_chat_encode(dp_encoder *encoder, const json_t *messages, bool opens_answer,
                         dp_example *out, dp_error *err);
/* Likewise, but only the answers from message `first_learnt` on count. */
dp_status dp_chat_encode_from(dp_encoder *encoder, const json_t *messages, size_t first_learnt,
                              dp_example *out, dp_error *err);
/* Whether the chosen style shows `reasoning_content`, which it does only after the last question.
 */
bool dp_chat_has_thoughts(const dp_tokenizer *tokenizer);
/* The index of the user's last question among valid messages; without one, of the last message. */
size_t dp_chat_last_question(const json_t *messages);

/* Replaces `out` with the begin-of-text token, the ids of the two texts joined, and the end-of-text
 * token (each if the tokenizer has one, and the text does not bring it). The answer runs from the
 * first token that holds any of the completion to the end. It needs no dp_chat_choose. */
dp_status dp_completion_encode(dp_encoder *encoder, const char *prompt, size_t prompt_length,
                               const char *completion, size_t completion_length, dp_example *out,
                               dp_error *err);
