/* Which machine a host's name or address stands for. Each may ask the DNS. */
#pragma once

#include "common/base.h"

/* Whether it can be looked up, and is not a loopback address. */
bool dp_names_networked_host(const char *name);
bool dp_names_this_host(const char *name);
/* For hosts as in "a:8,b:8": where this machine's entry starts, or NULL. */
const char *dp_find_this_host(const char *hosts);
