#include "traffic.h"

#include <algorithm>
#include <array>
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
constexpr uintptr_t sector_bytes = 32, page_sectors = 32;

struct Sector {
    uint64_t stays_until; // On the clock of bytes moved.
    bool is_dirty;
};

struct Traffic {
    double asked, moved;
};

std::unordered_map<uintptr_t, std::array<Sector, page_sectors>> pages;
uint64_t asked, moved, cache_share;

void touch(Sector &sector, bool writes) {
    bool hits = moved < sector.stays_until, was_dirty = hits && sector.is_dirty;
    moved += (writes ? was_dirty : hits) ? 0 : sector_bytes;
    sector = {moved + cache_share, writes || was_dirty};
}

Traffic traffic_of(Launch launch) {
    uint64_t blocks = uint64_t(launch.grid.x) * launch.grid.y * launch.grid.z;
    launch.sampled_blocks = unsigned(std::min(blocks, most_sampled_blocks));
    pages.clear();
    asked = moved = 0;
    cache_share = l2_bytes * launch.block.x / h100_multiprocessors / h100_resident_threads;
    DeviceAccess access;
    run_grid(launch);
    double scale = double(blocks) / launch.sampled_blocks;
    return {scale * double(asked), scale * double(moved)};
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
    asked += bytes;
    uintptr_t start = (uintptr_t)address;
    for (uintptr_t at = start / sector_bytes; at * sector_bytes < start + bytes; at++)
        touch(pages[at / page_sectors][at % page_sectors], writes);
}

void record_traffic(const char *name, const void *kernel, Geometry geometry, cudaStream_t stream,
                    void (*run)(const void *), const void *closure, size_t closure_bytes) {
    // Flash attention's blocks share their tiles through L2, which no sample of them would show.
    if (!counts_traffic() || strncmp(name, "flash_", strlen("flash_")) == 0)
        return;
    auto lock = lock_capturable(name);
    static std::map<std::pair<const void *, std::vector<char>>, Traffic> known;
    const char *start = static_cast<const char *>(closure);
    Launch launch{name,
                  geometry.grid,
                  geometry.block,
                  geometry.shared_bytes,
                  run,
                  {start, start + closure_bytes}};
    auto [entry, is_new] = known.try_emplace({kernel, launch.closure});
    if (is_new)
        entry->second = traffic_of(launch);
    record_work(stream, [name, traffic = entry->second] {
        record("traffic", "\"name\":\"%s\",\"asked\":%.0f,\"moved\":%.0f", name, traffic.asked,
               traffic.moved);
    });
}

} // namespace gpusim
