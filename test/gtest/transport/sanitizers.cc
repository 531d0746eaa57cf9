// Lets the sanitizers run beside a UCX that was built without them.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

// The sanitizers' own versions of these take the other process's addresses for this one's.
ssize_t process_vm_readv(pid_t pid, const iovec* local, unsigned long local_count,
                         const iovec* remote, unsigned long remote_count,
                         unsigned long flags) noexcept
{
    return syscall(SYS_process_vm_readv, pid, local, local_count, remote, remote_count, flags);
}

ssize_t process_vm_writev(pid_t pid, const iovec* local, unsigned long local_count,
                          const iovec* remote, unsigned long remote_count,
                          unsigned long flags) noexcept
{
    return syscall(SYS_process_vm_writev, pid, local, local_count, remote, remote_count, flags);
}

// At exit ipcx does not join a thread that may be waiting for the program's kernels.
extern "C" const char* __tsan_default_options()
{
    return "report_thread_leaks=0";
}

// UCM's hooks share a read lock, which no reader waits for. Its writers take no lock of ipcx's. And
// glibc frees a detached thread's TLS on another thread, under a lock that TSan cannot see. Nor can
// it see that the proxy's copy and the owner's own access are ordered through the other process, or
// how UCX publishes its memory type cache at the first use.
extern "C" const char* __tsan_default_suppressions()
{
    return "deadlock:ucm_event_enter\nrace:dl_deallocate_tls\nrace:copy_by_cpu\n"
           "race:copy_host_memory\nrace:ucs_memtype_cache_lookup\n";
}

// GCC 12's runtime guesses the size of dynamic TLS, and its leak check then reads a wild range.
extern "C" const char* __asan_default_options()
{
    return "intercept_tls_get_addr=0";
}

// What UCX allocates for itself, which a program that exits with everything open leaves behind.
extern "C" const char* __lsan_default_suppressions()
{
    return "leak:ucs_malloc\nleak:ucs_calloc\nleak:ucs_posix_memalign\nleak:kh_resize_uct\n";
}

extern "C" const char* __lsan_default_options()
{
    return "print_suppressions=0";
}
#endif
