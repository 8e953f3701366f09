// The CUDA runtime: launches, their limits, and graphs.
#include <gpusim_kernel.h>
#include <map>

#include "errors.h"
#include "grid.h"
#include "settings.h"
#include "streams.h"
#include "wrong_results.h"

using namespace gpusim;

struct CUgraph_st : Capture {};
struct CUgraphExec_st : Capture {};

namespace {

constexpr size_t default_shared_limit = size_t{48} * 1024;
std::map<const void *, size_t> shared_limits;

size_t opt_in_limit() {
    int capability = settings().capability;
    bool is_large = capability == 90 || capability == 100;
    return size_t{1024} * (is_large ? 227 : capability == 80 ? 163 : capability > 80 ? 99 : 64);
}

cudaError_t check_limits(const void *kernel, const Geometry &geometry, size_t argument_bytes) {
    const dim3 &grid = geometry.grid, &block = geometry.block;
    uint64_t threads = uint64_t(block.x) * block.y * block.z;
    if (fault("no-kernel-image"))
        return cudaErrorNoKernelImageForDevice;
    if (geometry.shared_bytes >
        (shared_limits.count(kernel) ? shared_limits[kernel] : default_shared_limit))
        return cudaErrorInvalidValue;
    bool fits = threads > 0 && threads <= 1024 && block.z <= 64 && grid.x > 0 &&
                grid.x <= INT32_MAX && grid.y > 0 && grid.y <= 65535 && grid.z > 0 &&
                grid.z <= 65535 && argument_bytes <= 4096;
    return fits ? cudaSuccess : cudaErrorInvalidConfiguration;
}

} // namespace

void gpusim::launch(const char *name, const void *kernel, Geometry geometry, cudaStream_t stream,
                    void (*run)(const void *), const void *closure, size_t closure_bytes) {
    auto lock = lock_capturable(name);
    if (cudaError_t refusal = check_limits(kernel, geometry, closure_bytes)) {
        answer(refusal);
        return;
    }
    wait_for_room(stream);
    const char *bytes = static_cast<const char *>(closure);
    Launch frozen{name,
                  geometry.grid,
                  geometry.block,
                  geometry.shared_bytes,
                  run,
                  {bytes, bytes + closure_bytes}};
    if (fault("illegal-address"))
        enqueue_compute(stream, [] { fail_device(cudaErrorIllegalAddress); });
    auto *runner = fault((std::string("wrong-") + name).c_str()) ? run_grid_wrongly : run_grid;
    enqueue_compute(stream, [frozen, runner] { runner(frozen); });
    record_work(stream, [=] {
        record("launch", "\"stream\":%d,\"name\":\"%s\",\"shared_bytes\":%zu", stream->number, name,
               geometry.shared_bytes);
    });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes, const void *) {
    auto lock = lock_context(__func__);
    *attributes = {};
    attributes->ptxVersion = fault("old-ptx") ? 75 : settings().capability;
    return answer();
}

cudaError_t cudaFuncSetAttribute(const void *kernel, cudaFuncAttribute attribute, int value) {
    auto lock = lock_context(__func__);
    if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize || (size_t)value > opt_in_limit())
        return answer(cudaErrorInvalidValue);
    shared_limits[kernel] = (size_t)value;
    return answer();
}

// It knows nothing of registers.
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, const void *, int threads,
                                                          size_t) {
    auto lock = lock_context(__func__);
    *blocks = std::max(resident_threads / threads, 1);
    return answer();
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
    auto lock = lock_context(__func__);
    if (mode != cudaStreamCaptureModeThreadLocal)
        violation("only a thread-local capture leaves NCCL's threads alone, and is checked");
    set_capture(stream, new CUgraph_st);
    return answer();
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    auto lock = lock_capturable(__func__);
    *graph = static_cast<cudaGraph_t>(stream->capture);
    set_capture(stream, nullptr);
    if (*graph && !fault("no-capture"))
        return answer();
    delete *graph;
    *graph = nullptr;
    return answer(cudaErrorStreamCaptureInvalidated);
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *ready, cudaGraph_t graph, unsigned long long) {
    auto lock = lock_context(__func__);
    *ready = new CUgraphExec_st{*graph};
    if (fault("wrong-graph") && !graph->work.empty())
        (*ready)->work.pop_back();
    record("make_graph", "\"nodes\":%zu", graph->records.size());
    return answer();
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t ready, cudaStream_t stream) {
    auto lock = lock_context(__func__);
    wait_for_room(stream);
    record("replay", "\"nodes\":%zu", ready->records.size());
    for (const Work &work : ready->work)
        enqueue(stream, work);
    for (const auto &write : ready->records)
        write();
    return answer();
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    auto lock = lock_context(__func__);
    delete graph;
    return answer();
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t ready) {
    auto lock = lock_context(__func__);
    delete ready;
    return answer();
}
