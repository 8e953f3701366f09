/* mpirun's command line, for the GPUs or hosts that there are now. */
#pragma once

#include "launcher/config/config.h"
#include "launcher/launch/options.h"

/* `override` follows the user's, unless it is NULL. The last of `words` is NULL. The caller frees
 * them, also on failure. */
dp_status dp_mpirun_command(const dp_launch_options *options, const dp_config *config,
                            const char *program, const char *override, dp_strings *words,
                            dp_error *err);
