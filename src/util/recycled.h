#pragma once

#include "util/assert.h"

#include <cstddef>
#include <new>
#include <utility>

namespace ipcx {

// A base for a class of which a thread makes and destroys dozens at a time. Each thread keeps the
// memory of some for its next ones; malloc does so for only seven, and takes a lock for the rest.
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
        // A sanitizer has to see each object go.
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
            count = most_spares; // Exit handlers may still destroy objects.
        }

        Spare* first = nullptr;
        size_t count = 0;
    };

    static inline thread_local Spares spares;
};

} // namespace ipcx
