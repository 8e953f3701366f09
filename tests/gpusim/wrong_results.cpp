#include "wrong_results.h"

#include <cstring>
#include <map>

#include "memory.h"

namespace gpusim {
namespace {

constexpr size_t word_bytes = 4;

size_t bytes_to_end_of_block(const char *start) {
    size_t bytes = 0;
    for (size_t step = size_t{1} << 40; step >= word_bytes; step /= 2)
        bytes += lies_in(Space::device, start, bytes + step) ? step : 0;
    return bytes;
}

} // namespace

void spoil_word(void *word) {
    static_cast<unsigned char *>(word)[word_bytes - 1] ^= 0x80U;
}

// Whatever among the arguments points into device memory is taken for a tensor.
void run_grid_wrongly(const Launch &launch) {
    std::map<char *, std::vector<char>> before;
    for (size_t at = 0; at + sizeof(char *) <= launch.closure.size(); at += sizeof(char *)) {
        char *tensor = nullptr;
        memcpy(static_cast<void *>(&tensor), &launch.closure[at], sizeof tensor);
        if (lies_in(Space::device, tensor, word_bytes))
            before[tensor].assign(tensor, tensor + bytes_to_end_of_block(tensor));
    }
    run_grid(launch);
    for (const auto &[tensor, old] : before) {
        size_t end = old.size();
        while (end > 0 &&
               memcmp(tensor + end - word_bytes, &old[end - word_bytes], word_bytes) == 0)
            end -= word_bytes;
        if (end > 0)
            spoil_word(tensor + end - word_bytes);
    }
}

} // namespace gpusim
