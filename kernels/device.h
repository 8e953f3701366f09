/* The device interface: memory, three streams, events and kernels. It is shaped for a GPU; the CPU
 * back end does each call at once.
 *
 * Calls that enqueue return nothing. The device keeps its first error, skips later work, and
 * reports it from dp_device_check and dp_event_query. One thread drives a device. */
#pragma once

#include "common/error.h"
#include "common/units.h"
#include "kernels/kernels.h"

DP_BEGIN_C

typedef enum { DP_STREAM_COMPUTE, DP_STREAM_COPY, DP_STREAM_COMM, DP_STREAM_COUNT } dp_stream;
typedef enum { DP_MEMORY_DEVICE, DP_MEMORY_PINNED } dp_memory;
typedef enum { DP_TO_DEVICE, DP_TO_HOST, DP_WITHIN_DEVICE } dp_direction;

typedef struct {
    dp_target target;
    char name[128];
    int ordinal;        /* This is its number among the visible GPUs. */
    char id[40];        /* Equal for two ranks of a node that share a device's memory. */
    int64_t free_bytes; /* It is measured when the device is opened, and by dp_device_measure. */
    int64_t reserved_bytes; /* How much of that to leave to libraries and the system. */
    bool host_memory;       /* The host may read and write its memory directly. */
    bool has_bf16;          /* The device can compute in bf16. */
    bool has_fast_bf16;     /* It is faster in bf16 than in fp32. */
    bool has_tf32;
    int64_t useful_rows; /* A micro-batch with more tokens than this gains nothing. */
} dp_device_info;

/* Fills in all but the name and the id, so that a plan can be made for a GPU that is not there. */
dp_device_info dp_gpu_info(int capability, int64_t total_bytes, int64_t free_bytes);

typedef struct dp_event dp_event;
typedef struct dp_recording dp_recording;
typedef struct dp_tracer dp_tracer;

typedef struct {
    void (*close)(dp_device *);
    dp_status (*alloc)(dp_device *, dp_memory, int64_t bytes, void **out, dp_error *);
    void (*free)(dp_device *, dp_memory, void *);
    void (*copy)(dp_device *, dp_stream, dp_direction, void *to, const void *from, int64_t bytes);
    void (*zero)(dp_device *, void *data, int64_t bytes);
    dp_event *(*event_create)(dp_device *, bool timed);
    void (*event_destroy)(dp_device *, dp_event *);
    void (*event_record)(dp_device *, dp_event *, dp_stream);
    void (*stream_wait)(dp_device *, dp_stream, dp_event *);
    bool (*event_done)(dp_device *, dp_event *);
    double (*event_seconds)(dp_device *, dp_event *start, dp_event *end);
    void (*drain)(dp_device *);
    /* These four are optional, and for a device whose launches cost time. */
    void (*begin_recording)(dp_device *);
    dp_recording *(*end_recording)(dp_device *);
    void (*replay)(dp_device *, dp_recording *);
    void (*recording_destroy)(dp_device *, dp_recording *);
    /* These two are optional. The first is for a device with its own memory, and the second for one
     * whose products have several algorithms. */
    int64_t (*free_bytes)(dp_device *);
    bool (*reject_algorithms)(dp_device *, int64_t since, dp_label *name);
    /* These two are optional, and for a device that a profiler may be watching. */
    void (*begin_range)(const char *name);
    void (*end_range)(void);
} dp_device_api;

/* Back ends extend this. Users read `info`, call `kernels` and use the functions below. */
struct dp_device {
    const dp_device_api *api;
    dp_kernels kernels;
    dp_device_info info;
    /* The user may set these two before the first kernel. With this one, no result may depend on
     * the number of threads, even where that costs speed. */
    bool same_for_any_threads;
    bool uses_tf32; /* FP32 products round their operands to TF32. */
    /* While it is set, each of a GPU's own kernels leaves here the share of the device's threads
     * that it can keep resident, unless it is above 0 already. */
    double *occupancy;
    dp_tracer *tracer; /* While it is set, spans are recorded; see kernels/tracer.h. */
    /* It counts the matrix products so far, on a device that has algorithms to reject. */
    int64_t products;
    dp_status status;
    dp_error error;
};

/* Drains first unless the device has failed. Accepts NULL. */
void dp_device_close(dp_device *device);
dp_status dp_device_check(const dp_device *device, dp_error *err);
/* Blocks, with no deadline, until all streams are idle. Not for use within a step, nor while a
 * reduction may be pending. */
dp_status dp_device_drain(dp_device *device, dp_error *err);
/* Forgets the device's error, and drains. An error that has ruined the device comes back. */
dp_status dp_device_recover(dp_device *device, dp_error *err);
/* Brings info.free_bytes up to date, where the memory is the device's own. */
dp_status dp_device_measure(dp_device *device, dp_error *err);
/* Never again chooses an algorithm that a product has used since `products` was `since`, and names
 * the last of them. Shapes that were not among those products keep theirs. False if there is none.
 */
bool dp_device_reject_algorithms(dp_device *device, int64_t since, dp_label *name);

/* The contents are undefined. `what` names the block in an error. */
dp_status dp_device_alloc(dp_device *device, dp_memory memory, int64_t bytes, const char *what,
                          void *out_pointer, dp_error *err);
/* No pending work may use the block. Accepts NULL. */
void dp_device_free(dp_device *device, dp_memory memory, void *block);
/* The host side is pinned memory, and must be left alone until an event shows the copy done. */
void dp_device_copy(dp_device *device, dp_stream stream, dp_direction direction, void *to,
                    const void *from, int64_t bytes);
/* Zeroes the bytes on the compute stream. */
void dp_device_zero(dp_device *device, void *data, int64_t bytes);

/* NULL, with the device failed, if there is none to be had. */
dp_event *dp_event_create(dp_device *device, bool timed);
/* Accepts NULL. */
void dp_event_destroy(dp_device *device, dp_event *event);
/* Records the stream's work so far in the event. An event that was never recorded counts as
 * done. */
void dp_event_record(dp_device *device, dp_event *event, dp_stream stream);
/* Holds the stream's later work until the work that the event last recorded is done. */
void dp_stream_wait(dp_device *device, dp_stream stream, dp_event *event);
/* Never blocks. */
dp_status dp_event_query(dp_device *device, dp_event *event, bool *done, dp_error *err);
/* Gives the time between two timed events that are done. */
double dp_event_seconds(dp_device *device, dp_event *start, dp_event *end);

/* Names the host's calls between these two, for Nsight Systems. Ranges nest. */
void dp_range_begin(dp_device *device, const char *name);
void dp_range_end(dp_device *device);

static inline bool dp_device_can_record(const dp_device *device) {
    return device->api->begin_recording != NULL;
}

/* Records the compute stream's work that `enqueue` makes, as a CUDA graph, and runs none of it.
 * That may only be kernels that have run before with these shapes, and zeroing. If it cannot be
 * recorded, it gives NULL and the reason, and the device is as healthy as it was. */
dp_recording *dp_device_record(dp_device *device, void (*enqueue)(const void *),
                               const void *context, dp_error *err);
/* Replays on the compute stream, with the arguments that were recorded. */
void dp_device_replay(dp_device *device, dp_recording *recording);
/* Replays under way still finish. Accepts NULL. */
void dp_recording_destroy(dp_device *device, dp_recording *recording);

DP_END_C
