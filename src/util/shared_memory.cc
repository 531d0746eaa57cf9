#include "util/shared_memory.h"

#include "util/status.h"

#include <sys/mman.h>
#include <sys/stat.h>

namespace ipcx {

Descriptor create_shared_memory(size_t size)
{
    Descriptor memory(memfd_create("ipcx", MFD_CLOEXEC));
    if (!memory || ftruncate(memory.get(), static_cast<off_t>(size)) != 0) {
        throw system_error(Status::no_memory, "memfd_create");
    }
    return memory;
}

SharedPages::SharedPages(const Descriptor& memory, size_t size) : size_(size)
{
    struct stat status {};
    if (fstat(memory.get(), &status) != 0 || std::cmp_not_equal(status.st_size, size)) {
        throw Error(Status::no_memory, "the descriptor of shared memory has not arrived");
    }
    start_ = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, memory.get(), 0);
    if (start_ == MAP_FAILED) {
        throw system_error(Status::no_memory, "mmap");
    }
    madvise(start_, size, MADV_DONTFORK);
}

SharedPages::~SharedPages()
{
    munmap(start_, size_);
}

} // namespace ipcx
