// Everything that ipcx_info reports.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace ipcx::info {

// What is wrong with a part, and what to do. Both are empty if nothing is.
struct Problem {
    std::string cause{};
    std::string cure{};

    explicit operator bool() const { return !cause.empty(); }
};

struct Ucx {
    std::string library; // The path of libucp.
    std::string version;
    bool loads_plugins = false;
    Problem problem;
};

struct Plugin {
    std::string path; // The path of the loaded plugin, or empty if none is loaded.
    bool preloaded = false;
    bool active = false;
    bool replaces_builtin = false;
    Problem problem;
};

struct Gpu {
    std::string name;
    uint64_t bytes = 0;
};

struct CudaDriver {
    std::string version;
    std::vector<Gpu> gpus;
    Problem problem;
};

struct OpenMpi {
    std::string version;
    std::string prefix;
    std::string remark;
    Problem problem;
};

enum class Memory : uint8_t { legacy, vmm, pool, default_pool, managed, pinned };
// How a transfer is made: as a tagged message, a put to the other process, a put within the sending
// process, or an eager tagged message. The sender makes a new endpoint for `put_to_itself` and for
// `eager`, and that endpoint replaces the earlier one.
enum class Way : uint8_t { message, put, put_to_itself, eager };

inline constexpr uint32_t transfer_size = 4 << 20;

// One transfer that is tried.
struct MemoryKind {
    const char* name;
    const char* title;
    Memory from;
    Memory to;
    // The name of the ipcx counter that grows if the transfer is direct, which means that its bytes
    // are neither staged by UCX nor copied by the memory's owner on request (by proxy).
    const char* counter;
    // Whether CUDA can share this memory, so that a transfer by staging or by proxy is a fault.
    bool shareable = true;
    Way way = Way::message;
    uint32_t size = transfer_size;
};

inline constexpr std::array memory_kinds{
    MemoryKind{"legacy", "cudaMalloc", Memory::legacy, Memory::legacy, "legacy_bytes"},
    MemoryKind{"vmm", "VMM (cuMemCreate)", Memory::vmm, Memory::vmm, "vmm_bytes"},
    MemoryKind{"pool", "exportable pool", Memory::pool, Memory::pool, "pool_bytes"},
    MemoryKind{"default_pool", "default pool", Memory::default_pool, Memory::default_pool,
               "pool_bytes", false, Way::put},
    MemoryKind{"managed", "managed", Memory::managed, Memory::managed, "legacy_bytes", false},
    MemoryKind{"from_host", "put from host", Memory::pinned, Memory::legacy, "legacy_bytes", false,
               Way::put},
    MemoryKind{"to_host", "put to host", Memory::legacy, Memory::pinned, "own_bytes", false,
               Way::put},
    MemoryKind{"own_process", "within one process", Memory::legacy, Memory::legacy, "own_bytes",
               false, Way::put_to_itself},
    MemoryKind{"eager", "eager, 256 bytes", Memory::pinned, Memory::legacy, "eager_bytes", false,
               Way::eager, 256}};

enum class Path : uint8_t { direct, staged, unsupported, failed, proxy };
inline constexpr std::array path_names{"direct", "staged", "unsupported", "failed", "proxy"};

struct Transfer {
    MemoryKind kind;
    Path path = Path::failed;
    uint64_t direct_bytes = 0;
    Problem problem{};
};

enum ExitStatus : uint8_t { all_direct = 0, not_direct = 1, cannot_run = 2, not_in_open_mpi = 3 };

struct Findings {
    Ucx ucx;
    Plugin plugin;
    CudaDriver driver;
    std::optional<OpenMpi> open_mpi;
    std::array<uint32_t, 2> devices{}; // The sender's and the receiver's.
    std::vector<Transfer> transfers;   // None unless the plugin is active.
    std::vector<std::string> warnings; // What UCX logged as it started and during the transfers.
};

} // namespace ipcx::info
