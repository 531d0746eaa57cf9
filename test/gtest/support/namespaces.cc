#include "gtest/support/namespaces.h"

#include "gtest/support/link.h"

#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <cstring>
#include <fstream>

namespace ipcx::test {
namespace {

void unshare_as_any_user(int flags)
{
    if (unshare(flags) == 0) {
        return;
    }
    const uid_t user = geteuid();
    const gid_t group = getegid();
    checked(unshare(flags | CLONE_NEWUSER), "unshare");
    std::ofstream("/proc/self/setgroups") << "deny";
    std::ofstream("/proc/self/uid_map") << user << ' ' << user << " 1";
    std::ofstream("/proc/self/gid_map") << group << ' ' << group << " 1";
}

void mount_own_proc()
{
    checked(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "making mounts private");
    checked(mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, nullptr),
            "mounting /proc");
}

void raise_loopback()
{
    const Descriptor handle(checked(socket(AF_INET, SOCK_DGRAM, 0), "socket"));
    ifreq request{};
    std::memcpy(request.ifr_name, "lo", sizeof("lo"));
    request.ifr_flags = IFF_UP;
    checked(ioctl(handle.get(), SIOCSIFFLAGS, &request), "raising the loopback device");
}

// Only a child of the process that unshares enters the new pid namespace. So a go-between forks it
// and exits, and each sends the caller the new pid or a negative errno. Returns in that child.
void enter(Namespaces namespaces, const Link& caller)
{
    try {
        unshare_as_any_user((namespaces.pid ? CLONE_NEWPID | CLONE_NEWNS : 0) |
                            (namespaces.network ? CLONE_NEWNET : 0));
        if (const pid_t child = checked(fork(), "fork"); child != 0) {
            caller.write_value(child);
            _exit(0);
        }
        caller.read_value<char>(); // The caller has adopted this process.
        if (namespaces.pid) {
            mount_own_proc();
        }
        if (namespaces.network) {
            raise_loopback();
        }
        caller.write_value(0);
    } catch (const std::system_error& error) {
        caller.write_value(-error.code().value());
        _exit(1);
    } catch (const LinkClosed&) {
        _exit(1);
    }
}

} // namespace

pid_t fork_into(Namespaces namespaces)
{
    if (!namespaces.pid && !namespaces.network) {
        return checked(fork(), "fork");
    }
    auto [here, there] = Link::make_pair();
    checked(prctl(PR_SET_CHILD_SUBREAPER, 1), "prctl");
    const pid_t go_between = checked(fork(), "fork");
    if (go_between == 0) {
        here = {};
        enter(namespaces, there);
        return 0;
    }
    there = {};
    waitpid(go_between, nullptr, 0);
    prctl(PR_SET_CHILD_SUBREAPER, 0);
    const auto child = here.read_value<pid_t>();
    if (child < 0) {
        throw std::system_error(-child, std::generic_category(), "creating namespaces");
    }
    here.write_value('\0');
    if (const int error = here.read_value<int>(); error < 0) {
        waitpid(child, nullptr, 0);
        throw std::system_error(-error, std::generic_category(), "setting up namespaces");
    }
    return child;
}

std::optional<std::string> why_not_permitted(Namespaces namespaces)
{
    if (!namespaces.pid && !namespaces.network) {
        return std::nullopt;
    }
    try {
        const pid_t child = fork_into(namespaces);
        if (child == 0) {
            _exit(0);
        }
        waitpid(child, nullptr, 0);
        return std::nullopt;
    } catch (const std::system_error& error) {
        return error.what();
    }
}

} // namespace ipcx::test
