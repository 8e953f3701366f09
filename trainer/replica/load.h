/* Fills tensors on every rank's device from what rank 0 reads, a piece at a time. */
#pragma once

#include "comm/group.h"
#include "kernels/device.h"
#include "trainer/formats/safetensors.h"

/* Collective. `to` lists FP32 tensors on this rank's device, and `from` gives their values in the
 * same order. Only rank 0 uses `from`. It gives up if a stop is requested. */
dp_status dp_tensors_load(dp_group *group, dp_device *device, const dp_tensor_list *to,
                          dp_tensor_source from, dp_error *err);
