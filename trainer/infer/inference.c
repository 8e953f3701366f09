#include "trainer/infer/inference.h"

#include "common/units.h"

dp_status dp_inference_create(dp_inference *m, dp_device *device, const dp_model_options *model,
                              dp_dtype dtype, dp_batch_size size, int64_t positions,
                              dp_error *err) {
    DP_TRY(dp_model_build(&m->graph, model, err));
    m->layout = dp_layout_make(&m->graph, DP_GIB, 1);
    dp_replica_spec spec = {
        .graph = &m->graph,
        .layout = &m->layout,
        .shape = {device->info.target, dtype, size.samples, size.length, .forward_only = true},
        .positions = positions,
    };
    int64_t needed = dp_replica_needs(&spec).total;
    if (needed > device->info.free_bytes)
        return dp_fail(err, DP_BAD_INPUT, "the model takes %s, and %s has %s free",
                       dp_size_label(needed).text, device->info.name,
                       dp_size_label(device->info.free_bytes).text);
    return dp_replica_create(&m->replica, device, &spec, err);
}

void dp_inference_destroy(dp_inference *m) {
    dp_replica_destroy(&m->replica);
    dp_layout_free(&m->layout);
    dp_graph_free(&m->graph);
}
