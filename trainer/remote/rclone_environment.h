/* rclone's settings. They travel as variables, not flags: a version that lacks one ignores it, and
 * the user's own RCLONE_ variables win. */
#pragma once

#include "trainer/remote/destination.h"

/* Our environment with the settings added, ending in NULL. A `brief` command gives up sooner. */
dp_strings dp_rclone_environment(dp_destination_kind kind, bool brief);
