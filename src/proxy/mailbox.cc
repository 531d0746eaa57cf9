#include "proxy/mailbox.h"

#include <sys/mman.h>
#include <sys/stat.h>

namespace ipcx::proxy {

Descriptor Mailbox::create()
{
    Descriptor memory(memfd_create("ipcx", MFD_CLOEXEC));
    if (!memory || ftruncate(memory.get(), sizeof(MailboxLayout)) != 0) {
        throw system_error(Status::no_memory, "memfd_create");
    }
    return memory;
}

Mailbox::Mailbox(const Descriptor& memory)
{
    struct stat status {};
    if (fstat(memory.get(), &status) != 0 || status.st_size != sizeof(MailboxLayout)) {
        throw Error(Status::no_memory, "the mailbox's descriptor has not arrived");
    }
    void* const pages =
        mmap(nullptr, sizeof(MailboxLayout), PROT_READ | PROT_WRITE, MAP_SHARED, memory.get(), 0);
    if (pages == MAP_FAILED) {
        throw system_error(Status::no_memory, "mmap");
    }
    layout_.reset(static_cast<MailboxLayout*>(pages));
    madvise(pages, sizeof(MailboxLayout), MADV_DONTFORK);
}

void Mailbox::Unmap::operator()(MailboxLayout* layout) const
{
    munmap(layout, sizeof(MailboxLayout));
}

} // namespace ipcx::proxy
