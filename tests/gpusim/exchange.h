// How simulated ranks reach each other: through a shared-memory file, so that collectives make
// progress whatever the hosts' MPI is doing.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace gpusim {

enum class Element { float32, float64, int64 };

enum class Kind { all_reduce, reduce_scatter, all_gather };

// What all ranks must agree on in a collective.
struct Call {
    uint64_t count; // That each rank sends.
    Element type;
    Kind kind;

    const char *name() const {
        return kind == Kind::all_reduce   ? "all_reduce"
               : kind == Kind::all_gather ? "all_gather"
                                          : "reduce_scatter";
    }

    size_t element_bytes() const {
        return type == Element::float32 ? 4 : 8;
    }
    const char *type_name() const {
        return type == Element::float32   ? "float32"
               : type == Element::float64 ? "float64"
                                          : "int64";
    }
};

class Exchange {
  public:
    Exchange(std::string name, int rank, int ranks, uint64_t host, int gpu);
    ~Exchange();
    Exchange(const Exchange &) = delete;
    Exchange &operator=(const Exchange &) = delete;

    bool all_have_joined();
    bool shares_a_gpu() const;
    // Does as much as the peers allow, counting elements in `done`. True once all are done.
    bool advance(const void *from, void *to, Call call, uint64_t &done);

    const int rank, ranks;

  private:
    struct Mailbox;
    void deliver(void *to, Call call, size_t first, size_t count) const;
    void post(const void *from, size_t bytes, Call call);
    bool all_have_posted(Call call) const;
    template <typename T>
    void sum(T *to, size_t count) const;

    std::string name;
    Mailbox *mailboxes;
    uint64_t rounds_finished = 0;
};

} // namespace gpusim
