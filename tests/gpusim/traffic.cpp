#include "traffic.h"

#include <algorithm>
#include <gpusim_kernel.h>
#include <map>
#include <unordered_map>

#include "grid.h"
#include "memory.h"
#include "settings.h"
#include "streams.h"

namespace gpusim {
namespace {

constexpr uint64_t l2_bytes = 50'000'000, most_sampled_blocks = 8;

struct Cached {
    uint64_t touched_at; // On the clock of bytes moved.
    bool is_dirty;
};

std::unordered_map<const void *, Cached> cache;
uint64_t moved, cache_share;

double bytes_moved_by(Launch launch) {
    uint64_t blocks = uint64_t(launch.grid.x) * launch.grid.y * launch.grid.z;
    launch.sampled_blocks = unsigned(std::min(blocks, most_sampled_blocks));
    cache.clear();
    moved = 0;
    cache_share = l2_bytes * launch.block.x / h100_multiprocessors / h100_resident_threads;
    DeviceAccess access;
    run_grid(launch);
    return double(moved) * double(blocks) / launch.sampled_blocks;
}

} // namespace

bool counts_traffic() {
    static const char *const setting = getenv("GPUSIM_TRAFFIC");
    static const bool counts = setting && strcmp(setting, "1") == 0;
    if (counts && !settings().record_only)
        violation("GPUSIM_TRAFFIC runs some blocks out of turn, so it needs GPUSIM_RECORD_ONLY");
    return counts;
}

void count_access(const void *address, size_t bytes, bool writes) {
    auto [entry, is_new] = cache.try_emplace(address);
    Cached &cached = entry->second;
    bool hits = !is_new && moved - cached.touched_at < cache_share;
    bool was_dirty = hits && cached.is_dirty;
    moved += (writes ? was_dirty : hits) ? 0 : bytes;
    cached = {moved, writes || was_dirty};
}

void record_traffic(const char *name, const void *kernel, Geometry geometry, cudaStream_t stream,
                    void (*run)(const void *), const void *closure, size_t closure_bytes) {
    // Flash attention's blocks share their tiles through L2, which no sample of them would show.
    if (!counts_traffic() || strncmp(name, "flash_", strlen("flash_")) == 0)
        return;
    auto lock = lock_capturable(name);
    static std::map<std::pair<const void *, std::vector<char>>, double> known;
    const char *start = static_cast<const char *>(closure);
    Launch launch{name,
                  geometry.grid,
                  geometry.block,
                  geometry.shared_bytes,
                  run,
                  {start, start + closure_bytes}};
    auto [entry, is_new] = known.try_emplace({kernel, launch.closure});
    if (is_new)
        entry->second = bytes_moved_by(launch);
    record_work(stream, [name, bytes = entry->second] {
        record("traffic", "\"name\":\"%s\",\"bytes\":%.0f", name, bytes);
    });
}

} // namespace gpusim
