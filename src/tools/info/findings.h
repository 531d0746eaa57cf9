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
    std::string path; // Of the one that is loaded.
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

enum class Memory : uint8_t { legacy, vmm, pool, default_pool, managed };

struct MemoryKind {
    Memory memory;
    const char* name;
    const char* title;
    const char* counter; // What counts its bytes when they go directly.
    bool shareable;
};

inline constexpr std::array memory_kinds{
    MemoryKind{Memory::legacy, "legacy", "cudaMalloc", "legacy_bytes", true},
    MemoryKind{Memory::vmm, "vmm", "VMM (cuMemCreate)", "vmm_bytes", true},
    MemoryKind{Memory::pool, "pool", "exportable pool", "pool_bytes", true},
    MemoryKind{Memory::default_pool, "default_pool", "default pool", "pool_bytes", false},
    MemoryKind{Memory::managed, "managed", "managed", "legacy_bytes", false}};

enum class Path : uint8_t { direct, staged, unsupported, failed };
inline constexpr std::array path_names{"direct", "staged", "unsupported", "failed"};

struct Transfer {
    MemoryKind kind;
    Path path = Path::failed;
    uint64_t direct_bytes = 0;
    Problem problem{};
};

inline constexpr uint64_t transfer_size = 4 << 20;

enum ExitStatus : uint8_t { all_direct = 0, not_direct = 1, cannot_run = 2, not_in_open_mpi = 3 };

struct Findings {
    Ucx ucx;
    Plugin plugin;
    CudaDriver driver;
    std::optional<OpenMpi> open_mpi;
    std::array<uint32_t, 2> devices{}; // The sender's and the receiver's.
    std::vector<Transfer> transfers;   // None unless the plugin is active.
    std::vector<std::string> warnings; // UCX's, while it started.
};

} // namespace ipcx::info
