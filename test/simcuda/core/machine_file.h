// The file in /dev/shm that holds a machine. Who is alive is told by locks on its bytes, which
// belong to open file descriptions: they need no pid, and the kernel drops them however a process
// ends.
//
// It serves up to 256 processes. The last to exit deletes it, or after a kill that user's next
// cuInit. One that is stopped within an allocation, import or free holds up those calls for all.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <optional>
#include <string>

namespace simcuda {

class MachineFile {
public:
    // Bytes below this one are the file's own to lock.
    static constexpr off_t first_free_lock = 1;

    // Opens or creates the file, and maps it. Throws std::system_error.
    MachineFile(const std::string& name, size_t size);
    MachineFile(const MachineFile&) = delete;
    MachineFile& operator=(const MachineFile&) = delete;
    ~MachineFile();

    std::byte* bytes() const { return bytes_; }
    void discard(size_t offset, size_t size) const;

    void lock(off_t byte) const;
    bool try_lock(off_t byte) const;
    void unlock(off_t byte) const;
    bool locked_by_another(off_t byte) const;

    // A new descriptor that keeps `byte` locked for as long as any copy of it is open or in
    // transit.
    int make_token(off_t byte) const;
    std::optional<off_t> byte_of_token(int token) const;

    // A forked child must not keep its parent's locks alive.
    void close_in_child();
    // Deletes the file unless another process uses it.
    void leave() const;
    // Deletes this user's files that no process uses.
    static void remove_idle();

private:
    std::string path_;
    size_t size_;
    int locks_ = -1;
    std::byte* bytes_ = nullptr;
};

} // namespace simcuda
