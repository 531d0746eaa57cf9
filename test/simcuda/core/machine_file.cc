#include "simcuda/core/machine_file.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <memory>
#include <system_error>
#include <utility>

namespace simcuda {
namespace {

constexpr const char* folder = "/dev/shm/";

// Every user of the file shares a lock on this byte; whoever deletes the file holds it alone.
constexpr off_t presence_byte = 0;

std::string name_prefix()
{
    return "simcuda-" + std::to_string(geteuid()) + "-";
}

void check(bool succeeded, const std::string& what)
{
    if (!succeeded) {
        throw std::system_error(errno, std::generic_category(), what);
    }
}

bool set_lock(int fd, int command, short type, off_t byte)
{
    struct flock range {
        type, SEEK_SET, byte, 1, 0
    };
    return TEMP_FAILURE_RETRY(fcntl(fd, command, &range)) == 0;
}

class OpenFile {
public:
    explicit OpenFile(const std::string& path, int flags = 0)
        : fd_(open(path.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW | flags, S_IRUSR | S_IWUSR))
    {
    }
    OpenFile(const OpenFile&) = delete;
    OpenFile& operator=(const OpenFile&) = delete;
    ~OpenFile()
    {
        if (fd_ >= 0) {
            close(fd_);
        }
    }

    int get() const { return fd_; }
    int release() { return std::exchange(fd_, -1); }

private:
    int fd_;
};

struct stat status_of(int fd)
{
    struct stat status {};
    fstat(fd, &status);
    return status;
}

void remove_if_idle(int fd, const std::string& path)
{
    if (set_lock(fd, F_OFD_SETLK, F_WRLCK, presence_byte) && status_of(fd).st_nlink != 0) {
        unlink(path.c_str());
    }
    set_lock(fd, F_OFD_SETLK, F_UNLCK, presence_byte);
}

} // namespace

MachineFile::MachineFile(const std::string& name, size_t size)
    : path_(folder + name_prefix() + name), size_(size)
{
    // Until the lock is taken, another process may delete the file as idle.
    std::unique_ptr<OpenFile> locks;
    do {
        locks = std::make_unique<OpenFile>(path_, O_CREAT);
        check(locks->get() >= 0, path_);
        if (status_of(locks->get()).st_uid != geteuid()) {
            throw std::system_error(EPERM, std::generic_category(), path_);
        }
        check(set_lock(locks->get(), F_OFD_SETLKW, F_RDLCK, presence_byte), "locking " + path_);
    } while (status_of(locks->get()).st_nlink == 0);

    // A mapping keeps its description open, also in a forked child, so it gets one with no locks.
    const OpenFile data(path_);
    check(data.get() >= 0 && ftruncate(data.get(), static_cast<off_t>(size)) == 0, path_);
    void* mapping =
        mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, data.get(), 0);
    check(mapping != MAP_FAILED, "mapping " + path_);
    madvise(mapping, size, MADV_DONTDUMP);
    bytes_ = static_cast<std::byte*>(mapping);
    locks_ = locks->release();
}

MachineFile::~MachineFile()
{
    leave();
    munmap(bytes_, size_);
    close(locks_);
}

void MachineFile::discard(size_t offset, size_t size) const
{
    fallocate(locks_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset),
              static_cast<off_t>(size));
}

void MachineFile::lock(off_t byte) const
{
    set_lock(locks_, F_OFD_SETLKW, F_WRLCK, byte);
}

bool MachineFile::try_lock(off_t byte) const
{
    return set_lock(locks_, F_OFD_SETLK, F_WRLCK, byte);
}

void MachineFile::unlock(off_t byte) const
{
    set_lock(locks_, F_OFD_SETLK, F_UNLCK, byte);
}

bool MachineFile::locked_by_another(off_t byte) const
{
    struct flock range {
        F_WRLCK, SEEK_SET, byte, 1, 0
    };
    return fcntl(locks_, F_OFD_GETLK, &range) != 0 || range.l_type != F_UNLCK;
}

// The token's file position says which byte it locks.
int MachineFile::make_token(off_t byte) const
{
    OpenFile token(path_);
    check(token.get() >= 0 && set_lock(token.get(), F_OFD_SETLK, F_RDLCK, byte) &&
              lseek(token.get(), byte, SEEK_SET) == byte,
          path_);
    return token.release();
}

std::optional<off_t> MachineFile::byte_of_token(int token) const
{
    const struct stat theirs = status_of(token);
    const struct stat ours = status_of(locks_);
    if (theirs.st_dev != ours.st_dev || theirs.st_ino != ours.st_ino) {
        return std::nullopt;
    }
    return lseek(token, 0, SEEK_CUR);
}

void MachineFile::close_in_child()
{
    close(std::exchange(locks_, -1));
}

void MachineFile::leave() const
{
    // Unlocking first means that of several who leave together, one finds the file idle.
    unlock(presence_byte);
    remove_if_idle(locks_, path_);
}

void MachineFile::remove_idle()
{
    const auto close_folder = [](DIR* opened) { closedir(opened); };
    const std::unique_ptr<DIR, decltype(close_folder)> entries(opendir(folder));
    if (!entries) {
        return;
    }
    const std::string prefix = name_prefix();
    while (const dirent* entry = readdir(entries.get())) {
        const std::string name = entry->d_name;
        if (name.starts_with(prefix)) {
            remove_if_idle(OpenFile(folder + name).get(), folder + name);
        }
    }
}

} // namespace simcuda
