// The physical memory of all devices, shared by the processes of one machine. It is one sparse
// file, mapped once, so a block costs no descriptor, no host mapping, and no RAM until it is
// touched.
#pragma once

#include "simcuda/core/machine_file.h"
#include "simcuda/core/settings.h"

#include <memory>
#include <mutex>
#include <unordered_map>

namespace simcuda {

struct BlockId {
    uint64_t serial = 0; // Never reused.
    uint64_t index = 0;  // Of the block's first granule.
};

// A `pool` block holds no memory: it is the identity by which processes share a pool.
enum class BlockKind : uint8_t { legacy, chunk, pool, slab };

struct BlockInfo {
    size_t size = 0;
    int device = 0;
    BlockKind kind = BlockKind::legacy;
    unsigned handle_types = 0;
};

class Machine;

// This process's hold on physical memory, which stays allocated while any process or exported
// descriptor holds it. It may be destroyed on any thread, with or without the driver's lock.
class Block {
public:
    Block(Machine& machine, BlockId id, BlockInfo info, bool created_here)
        : machine_(machine), id_(id), info_(info), created_here_(created_here)
    {
    }
    Block(const Block&) = delete;
    Block& operator=(const Block&) = delete;
    ~Block();

    BlockId id() const { return id_; }
    const BlockInfo& info() const { return info_; }
    bool created_here() const { return created_here_; }
    std::byte* bytes() const;

private:
    Machine& machine_;
    BlockId id_;
    BlockInfo info_;
    bool created_here_;
};

class Machine {
public:
    explicit Machine(const Settings& settings);

    std::shared_ptr<Block> allocate(const BlockInfo& info);
    // A legacy block can be opened only while its creator holds it.
    std::shared_ptr<Block> open(BlockId id, BlockKind kind);
    int export_descriptor(const Block& block);
    std::shared_ptr<Block> open_descriptor(int descriptor, BlockKind kind);
    size_t free_bytes(int device);
    bool is_held_elsewhere(const Block& block);
    bool is_running(uint64_t process_serial);

    // Unique in the machine, and unlikely to occur in another.
    uint64_t process_serial() const { return process_serial_; }
    MachineFile& file() { return file_; }

private:
    friend class Block;
    struct Header;
    struct Record;
    class TableLock;

    Header& header() const;
    Record& record(size_t index) const;
    size_t data_offset(size_t index) const;
    uint64_t next_serial() const;
    std::optional<size_t> find_room(const BlockInfo& info) const;
    std::shared_ptr<Block> hold(size_t index, bool created_here);
    std::shared_ptr<Block> open_locked(BlockId id, BlockKind kind);
    void drop(const Block& block);
    void free_if_unused(size_t index);
    bool forget_dead_processes();
    void recount();
    void collect();

    size_t device_memory_;
    size_t granules_;
    MachineFile file_;
    std::mutex mutex_; // The file's locks do not keep this process's threads apart.
    size_t slot_ = 0;
    uint64_t process_serial_ = 0;
    std::unordered_map<size_t, size_t> holds_; // How many Block objects each index has here.
};

} // namespace simcuda
