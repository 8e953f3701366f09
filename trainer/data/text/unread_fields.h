/* Fields that say what to learn, and that the tokens would not follow. A record that has one is
 * refused, since dropping the field would train another model than its author meant. */
#pragma once

#include <jansson.h>

#include "common/error.h"
#include "trainer/data/text/repeats.h"

dp_status dp_refuse_unread_fields(json_t *record, dp_read_fields read, dp_error *err);
/* The assistant's turns from message `first_learnt` on are in the loss. The chat layout shows the
 * thoughts of those from message `first_with_thoughts` on, if `has_thoughts`. */
dp_status dp_refuse_unread_turn_fields(const json_t *messages, size_t first_learnt,
                                       bool has_thoughts, size_t first_with_thoughts,
                                       dp_error *err);
