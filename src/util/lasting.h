// Objects that serve the whole process, whether or not UCX is open.
#pragma once

#include <pthread.h>

#include <new>

namespace ipcx {

// Holds the process's one object of type T. The object is never destroyed, since threads and exit
// handlers may use it to the end. A forked child starts with a new object, since it has none of the
// threads that were using its parent's.
template <typename T>
class Lasting {
public:
    static T& get() noexcept { return storage.object; }

private:
    union Storage {
        Storage() noexcept : object()
        {
            pthread_atfork(nullptr, nullptr, [] { new (&storage.object) T; });
        }
        ~Storage() {} // NOLINT(modernize-use-equals-default)
        T object;
    };

    // The object is made when the module is loaded, because making it at its first use could
    // deadlock: the first user might hold a lock for which a fork is waiting, and pthread_atfork
    // waits for that fork.
    static inline Storage storage;
};

} // namespace ipcx
