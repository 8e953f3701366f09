/* Where a key was set, for messages. */
#pragma once

#include "launcher/config/config.h"

/* A file and a line, or the command line. NULL if the key was not set. */
const char *dp_config_origin(const dp_config *config, const char *name);
/* Likewise, but the config's name if the key was not set. */
const char *dp_config_place(const dp_config *config, const char *name);
