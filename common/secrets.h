/* What may not be shown or stored, and how to speak of it. */
#pragma once

#include "common/base.h"

#define DP_HIDDEN "***"

/* Whether a name in the text has a part such as TOKEN, as HF_TOKEN has and TOKENIZERS has not. */
bool dp_names_a_secret(const char *text);
/* Whether a variable's value must be hidden. It must, unless its name has a harmless prefix. */
bool dp_variable_is_secret(const char *name);

/* Copies a message or an address, with DP_HIDDEN in place of a connection string's options, a
 * URL's login and query, and the value of a secret env.NAME=value. What does not fit is cut. */
void dp_hide_secrets(const char *text, char *out, size_t capacity);
/* Does the same into a new string, which the caller frees. */
char *dp_without_secrets(const char *text);
bool dp_holds_secrets(const char *text);
/* Whether the address is such a copy, and so of no use. */
bool dp_lacks_its_secrets(const char *address);
