#include "tools/bench/process.h"

#include <csignal>
#include <cstring>
#include <fstream>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace ipcx::bench {
namespace {

void need_support(bool worked, const std::string& what)
{
    if (!worked) {
        throw Unsupported("cannot " + what + ": " + std::strerror(errno));
    }
}

// Like fork. Only root may make a pid namespace outside a user namespace.
pid_t fork_into_pid_namespace()
{
    const unsigned long flags =
        SIGCHLD | CLONE_NEWPID | CLONE_NEWNS | (geteuid() == 0 ? 0 : CLONE_NEWUSER);
    const auto pid = static_cast<pid_t>(syscall(SYS_clone, flags, 0, 0, 0, 0));
    need_support(pid >= 0, "make a pid namespace");
    return pid;
}

void write_setting(const char* path, const std::string& value)
{
    std::ofstream file(path);
    need_support((file << value).flush().good(), std::string("write ") + path);
}

// As in a container, the user stays the same and /proc shows only this namespace.
void furnish_pid_namespace(uid_t user, gid_t group)
{
    if (user != 0) {
        const auto to_itself = [](unsigned id) {
            return std::to_string(id) + " " + std::to_string(id) + " 1";
        };
        write_setting("/proc/self/setgroups", "deny");
        write_setting("/proc/self/uid_map", to_itself(user));
        write_setting("/proc/self/gid_map", to_itself(group));
    }
    need_support(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0 &&
                     mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, nullptr) == 0,
                 "mount /proc in a pid namespace");
}

void deny_pidfd_getfd()
{
    constexpr uint32_t pidfd_getfd_number = 438; // On every architecture that CUDA supports.
    std::array<sock_filter, 4> instructions = {{
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, pidfd_getfd_number, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    }};
    const sock_fprog program = {instructions.size(), instructions.data()};
    need_support(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
                     prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0,
                 "install a seccomp filter");
}

void become_worker(const Contender& contender, const WorkerSocket& socket, uid_t user, gid_t group)
{
    run_or_give_up(socket, [&] {
        if (contender.isolation.pid_namespace) {
            furnish_pid_namespace(user, group);
        }
        if (contender.isolation.deny_pidfd_getfd) {
            deny_pidfd_getfd();
        }
        // UCX logs to standard output, which is for the report alone.
        need(dup2(STDERR_FILENO, STDOUT_FILENO) >= 0, "dup2");

        const std::vector<std::string> settings = environment_for(contender);
        std::vector<const char*> environment;
        environment.reserve(settings.size() + 1);
        for (const std::string& setting : settings) {
            environment.push_back(setting.c_str());
        }
        environment.push_back(nullptr);
        execle("/proc/self/exe", "ipcx_bench", worker_argument.data(), nullptr, environment.data());
        need(false, "exec");
    });
}

} // namespace

Process::Process(const Contender& contender)
    : Child([&, user = geteuid(), group = getegid()](
                const WorkerSocket& socket) { become_worker(contender, socket, user, group); },
            contender.isolation.pid_namespace ? fork_into_pid_namespace : ::fork)
{
}

} // namespace ipcx::bench
