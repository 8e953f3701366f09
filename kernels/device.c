#include "kernels/device.h"

static bool is_healthy(const dp_device *device) {
    return device->status == DP_OK;
}

void dp_device_close(dp_device *device) {
    if (!device)
        return;
    if (is_healthy(device))
        device->api->drain(device);
    device->api->close(device);
}

dp_status dp_device_check(const dp_device *device, dp_error *err) {
    if (!is_healthy(device))
        *err = device->error;
    return device->status;
}

dp_status dp_device_drain(dp_device *device, dp_error *err) {
    if (is_healthy(device))
        device->api->drain(device);
    return dp_device_check(device, err);
}

dp_status dp_device_recover(dp_device *device, dp_error *err) {
    device->status = DP_OK;
    return dp_device_drain(device, err);
}

dp_status dp_device_measure(dp_device *device, dp_error *err) {
    if (is_healthy(device) && device->api->free_bytes)
        device->info.free_bytes = device->api->free_bytes(device);
    return dp_device_check(device, err);
}

bool dp_device_reject_algorithms(dp_device *device, int64_t since, dp_label *name) {
    return device->api->reject_algorithms && device->api->reject_algorithms(device, since, name);
}

dp_status dp_device_alloc(dp_device *device, dp_memory memory, int64_t bytes, const char *what,
                          void *out_pointer, dp_error *err) {
    void *block = NULL;
    dp_status status = device->api->alloc(device, memory, dp_max(bytes, 1), &block, err);
    memcpy(out_pointer, &block, sizeof block);
    if (status != DP_OK)
        dp_error_prefix(err, "allocating %s of %s memory for %s", dp_size_label(bytes).text,
                        memory == DP_MEMORY_PINNED ? "pinned host" : "device", what);
    return status;
}

void dp_device_free(dp_device *device, dp_memory memory, void *block) {
    if (block)
        device->api->free(device, memory, block);
}

void dp_device_copy(dp_device *device, dp_stream stream, dp_direction direction, void *to,
                    const void *from, int64_t bytes) {
    if (is_healthy(device))
        device->api->copy(device, stream, direction, to, from, bytes);
}

void dp_device_zero(dp_device *device, void *data, int64_t bytes) {
    if (is_healthy(device))
        device->api->zero(device, data, bytes);
}

dp_event *dp_event_create(dp_device *device, bool timed) {
    return device->api->event_create(device, timed);
}

void dp_event_destroy(dp_device *device, dp_event *event) {
    if (event)
        device->api->event_destroy(device, event);
}

void dp_event_record(dp_device *device, dp_event *event, dp_stream stream) {
    if (is_healthy(device))
        device->api->event_record(device, event, stream);
}

void dp_stream_wait(dp_device *device, dp_stream stream, dp_event *event) {
    if (is_healthy(device))
        device->api->stream_wait(device, stream, event);
}

dp_status dp_event_query(dp_device *device, dp_event *event, bool *done, dp_error *err) {
    *done = is_healthy(device) && device->api->event_done(device, event);
    return dp_device_check(device, err);
}

double dp_event_seconds(dp_device *device, dp_event *start, dp_event *end) {
    return is_healthy(device) ? device->api->event_seconds(device, start, end) : 0;
}

void dp_range_begin(dp_device *device, const char *name) {
    if (device->api->begin_range)
        device->api->begin_range(name);
}

void dp_range_end(dp_device *device) {
    if (device->api->end_range)
        device->api->end_range();
}

dp_recording *dp_device_record(dp_device *device, void (*enqueue)(const void *),
                               const void *context, dp_error *err) {
    if (dp_device_check(device, err) != DP_OK)
        return NULL;
    device->api->begin_recording(device);
    enqueue(context);
    dp_recording *recording = device->api->end_recording(device);
    dp_device_check(device, err);
    device->status = DP_OK; /* An error that came from running work is sticky, and will be back. */
    return recording;
}

void dp_device_replay(dp_device *device, dp_recording *recording) {
    if (is_healthy(device))
        device->api->replay(device, recording);
}

void dp_recording_destroy(dp_device *device, dp_recording *recording) {
    if (recording)
        device->api->recording_destroy(device, recording);
}

dp_device_info dp_gpu_info(int capability, int64_t total_bytes, int64_t free_bytes) {
    return (dp_device_info){
        .target = {.kind = DP_DEVICE_CUDA, .capability = capability},
        .free_bytes = free_bytes,
        /* The libraries load their kernels on first use, and graphs take memory too. */
        .reserved_bytes = DP_GIB + total_bytes / 50,
        .has_bf16 = capability >= 80,
        .has_fast_bf16 = capability >= 80,
        .has_tf32 = capability >= 80,
        .useful_rows = 131072,
    };
}
