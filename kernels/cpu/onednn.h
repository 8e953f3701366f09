/* Matrix products through oneDNN 2.x or 3.x, with one cached primitive a shape. */
#pragma once

#include "kernels/cpu/backend.h"

/* A `serial` one is for a single thread, which has called omp_set_num_threads(1), while others work
 * beside it. Leaves *out for dp_onednn_destroy, also on failure. */
dp_status dp_onednn_create(bool serial, dp_onednn **out, dp_error *err);
/* Accepts NULL. */
void dp_onednn_destroy(dp_onednn *onednn);
bool dp_onednn_has_avx512(void);
bool dp_onednn_has_fast_bf16(void);
bool dp_onednn_has_amx(void);
/* Sets *done to false, and computes nothing, if oneDNN has no optimised code for the product. */
dp_status dp_onednn_matmul(dp_onednn *onednn, const dp_matmul_args *args, bool *done,
                           dp_error *err);
