/* dptrain CONFIG [key=value ...] */
#pragma once

#include "comm/group.h"

/* Collective. `arguments` start with the config's path. */
dp_status dp_train_command(dp_group *group, int count, char *const *arguments, dp_error *err);
