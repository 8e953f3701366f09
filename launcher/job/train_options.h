/* From a config to the trainer's options, once the device, the ranks and the data are known. */
#pragma once

#include "launcher/job/inputs.h"
#include "trainer/options.h"

extern const char *const dp_precision_names[]; /* It ends with NULL. */

dp_dtype dp_dtype_of(dp_precision precision);
dp_precision dp_auto_precision(const dp_device_info *device, bool all_have_fast_bf16);
/* Why the device cannot compute in it, or NULL if it can. */
const char *dp_precision_lack(dp_precision precision, const dp_device_info *device);
/* Collective. Writes into the config what an "auto" precision comes to, so that the stored copy
 * repeats the run on any machine. */
dp_status dp_settle_precision(dp_config *config, dp_group *group, const dp_device_info *device,
                              dp_error *err);
/* Of a settled config. It borrows from all three. */
dp_train_options dp_train_options_of(const dp_config *config, dp_inputs *inputs,
                                     const dp_state *identity);
