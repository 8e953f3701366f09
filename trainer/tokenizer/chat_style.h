/* How a conversation is written out as text, for each chat template that dptrain knows. */
#pragma once

#include "trainer/tokenizer/chat.h"

/* Starts zeroed, with the format DP_CHAT_AUTO: none is chosen. */
typedef struct {
    dp_chat_format format;
    char *begin;          /* Before everything, or NULL. */
    char *default_system; /* For a conversation without a system message, or NULL. */
    bool has_date;      /* Llama 3.1: a system message always comes first, and starts with dates. */
    bool has_thoughts;  /* Qwen3: answers to the last question start with a <think> block. */
    bool opens_thought; /* The generation prompt ends with <think>. */
} dp_chat_style;

/* The texts around a turn: role, text and end follow each other in this order. */
typedef struct {
    const char *before_role, *after_role, *end, *after_end;
} dp_chat_markers;

const dp_chat_markers *dp_chat_markers_of(dp_chat_format format);
void dp_chat_style_free(dp_chat_style *style);
