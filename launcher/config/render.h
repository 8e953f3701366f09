/* What render.c offers beyond config.h and keys.h. */
#pragma once

#include "comm/settings/settings.h"

/* The value as YAML that reads back the same. The caller frees it. */
char *dp_variable_render(const dp_nccl_setting *setting);
