/* Whether all ranks have the same NCCL settings. They share a config, but each node has its own
 * environment and nccl.conf, and ranks that pick different algorithms hang. */
#pragma once

#include "comm/group.h"
#include "comm/settings/settings.h"

/* Collective. Rank 0 gets a sentence for each variable whose value in force differs. */
dp_status dp_nccl_compare_ranks(dp_group *group, const dp_nccl_settings *configured,
                                dp_strings *disagreements, dp_error *err);
