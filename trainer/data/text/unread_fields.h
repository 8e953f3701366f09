/* Fields that say what to learn, and that the tokens would not follow. A record that has one is
 * refused, since dropping the field would train another model than its author meant. */
#pragma once

#include <jansson.h>

#include "common/error.h"

/* `content` is the field that the record's tokens start from: its text, prompt or messages. */
dp_status dp_refuse_unread_fields(const json_t *record, const json_t *content, bool is_example,
                                  dp_error *err);
/* The assistant's turns from message `first_learnt` on are in the loss. The chat layout shows the
 * thoughts of those from message `first_with_thoughts` on, if `has_thoughts`. */
dp_status dp_refuse_unread_turn_fields(const json_t *messages, size_t first_learnt,
                                       bool has_thoughts, size_t first_with_thoughts,
                                       dp_error *err);
