// Objects that serve the whole process, whether or not UCX is open.
#pragma once

#include <pthread.h>

#include <new>

namespace ipcx {

// Returns the process's one object of type T. The object is never destroyed, since threads and exit
// handlers may use it to the end. A forked child starts with a new object, since it has none of the
// threads that were using its parent's.
template <typename T>
T& lasting() noexcept
{
    union Storage {
        Storage() : object()
        {
            pthread_atfork(nullptr, nullptr, [] { new (&lasting<T>()) T; });
        }
        ~Storage() {} // NOLINT(modernize-use-equals-default)
        T object;
    };
    static Storage storage;
    return storage.object;
}

} // namespace ipcx
