/* Keys in words. The caller frees each result. */
#pragma once

#include "launcher/config/keys.h"

/* Says what the key takes. */
char *dp_key_expectation(const dp_key *key);
/* Returns the key or section that `name` is probably a slip for, or NULL. */
char *dp_key_suggest(const char *name);
/* Returns the reference tables, in Markdown. */
char *dp_config_reference(void);
