#include "races.h"

#include <algorithm>
#include <memory>

#include "grid.h"
#include "memory.h"
#include "settings.h"

namespace gpusim {
namespace {

constexpr size_t line_bytes = 64;

// The masks have a bit for each byte. Blocks are numbered through all launches, so nothing needs
// clearing.
struct Line {
    uint64_t last_writer, by_last_writer, by_earlier_ones;
};

// By slot, and null until a kernel writes there. It is never destroyed: streams may outlive main.
auto &lines = *new std::vector<std::unique_ptr<Line[]>>;
uint64_t block, first_block;

void check_line(Line &line, uint64_t mask, bool writes, const void *address) {
    if (line.last_writer < first_block) {
        if (writes)
            line = {block, mask, 0};
        return;
    }
    if (line.last_writer != block)
        line = {block, 0, line.by_earlier_ones | line.by_last_writer};
    if (line.by_earlier_ones & mask)
        violation("%s %s what another block wrote, without atomics (%p)", running_launch()->name,
                  writes ? "writes" : "reads", address);
    line.by_last_writer |= writes ? mask : 0;
}

} // namespace

void begin_watching_launch() {
    first_block = block + 1;
}

void begin_watching_block() {
    block++;
}

void check_for_race(const void *address, size_t bytes, bool writes) {
    for (size_t at = device_offset(address), end = at + bytes, count = 0; at < end; at += count) {
        size_t slot = at / slot_bytes;
        count = std::min(end - at, line_bytes - at % line_bytes);
        if (slot >= lines.size() || !lines[slot]) {
            if (!writes)
                continue;
            lines.resize(std::max(lines.size(), slot + 1));
            lines[slot] = std::make_unique<Line[]>(slot_bytes / line_bytes);
        }
        check_line(lines[slot][at % slot_bytes / line_bytes],
                   ~uint64_t{0} >> (line_bytes - count) << at % line_bytes, writes, address);
    }
}

void forget_writes(size_t slot) {
    if (slot < lines.size())
        lines[slot].reset();
}

} // namespace gpusim
