// Speeds up `new` and `delete` for objects that a thread creates and destroys dozens at a time.
#pragma once

#include "util/assert.h"

#include <cstddef>
#include <new>
#include <utility>

namespace ipcx {

// A base class that makes each thread keep the memory of some destroyed `Derived` objects, and
// reuse it for its next ones. malloc keeps only seven blocks of a size for each thread, and takes a
// lock for the rest.
template <typename Derived>
class Recycled {
public:
    static void* operator new(size_t size)
    {
        Spares& own = spares;
        if (own.first == nullptr) {
            return ::operator new(size);
        }
        --own.count;
        return std::exchange(own.first, own.first->next);
    }

    static void operator delete(void* memory) noexcept
    {
        // The sanitizer builds keep no memory, because a sanitizer has to see each object freed.
        if (Spares& own = spares; !is_checked_build && own.count < most_spares) {
            ++own.count;
            own.first = new (memory) Spare{own.first};
        } else {
            ::operator delete(memory);
        }
    }

private:
    static constexpr size_t most_spares = 256;

    struct Spare {
        Spare* next;
    };

    struct Spares {
        ~Spares()
        {
            while (first != nullptr) {
                ::operator delete(std::exchange(first, first->next));
            }

            // Exit handlers may still destroy objects. A full count makes `delete` free their
            // memory instead of keeping it.
            count = most_spares;
        }

        Spare* first = nullptr;
        size_t count = 0;
    };

    static inline thread_local Spares spares;
};

} // namespace ipcx
