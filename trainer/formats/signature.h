/* Tells from its first bytes that a file is not what it was given as. */
#pragma once

#include "common/base.h"

typedef enum {
    DP_GIVEN_AS_TEXT,   /* Or as JSON Lines. */
    DP_GIVEN_AS_TOKENS, /* Bare ids can look like any short signature, so only long ones count. */
    DP_GIVEN_AS_TABLE,
    DP_GIVEN_AS_MODEL, /* Its weights, or one of its small files. */
} dp_given_as;

/* What the file is instead, and what to do about it, to follow "FILE is ". NULL if no signature
 * speaks against it. */
const char *dp_name_impostor(dp_given_as role, const void *head, size_t length);
