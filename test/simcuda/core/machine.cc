#include "simcuda/core/machine.h"

#include "simcuda/core/failure.h"

#include <sys/random.h>

#include <algorithm>
#include <atomic>

namespace simcuda {
namespace {

constexpr size_t max_processes = 256;
using ProcessSet = std::bitset<max_processes>;

constexpr off_t table_byte = MachineFile::first_free_lock;
constexpr size_t header_bytes = 4096;
constexpr size_t record_bytes = 128;

constexpr off_t process_byte(size_t slot)
{
    return table_byte + 1 + static_cast<off_t>(slot);
}

constexpr off_t block_byte(size_t index)
{
    return process_byte(max_processes) + static_cast<off_t>(index);
}

// Processes that disagree about the hardware are on different machines.
std::string file_name(const Settings& settings)
{
    return settings.machine + "-" + std::to_string(settings.device_count) + "x" +
           std::to_string(settings.device_memory >> 20) + "M";
}

size_t granules_for(size_t size)
{
    return std::max<size_t>(size / granule, 1);
}

} // namespace

// A file of zeros is an empty machine. A process may be killed in the middle of an update, so the
// totals here are recomputed from the records whenever one is found dead.
struct Machine::Header {
    uint64_t last_serial;
    size_t first_free; // Every granule before it is taken,
    size_t end;        // and none from here on.
    bool has_orphans;  // Some block may be held by descriptors alone.
    ProcessSet members;
    std::array<size_t, max_devices> used_bytes;
    std::array<uint64_t, max_processes> process_serials;
};

// There is one for each granule, in use if a block starts there.
struct Machine::Record {
    size_t granules;
    uint64_t serial;
    BlockInfo info;
    size_t creator;
    bool creator_let_go;
    bool has_descriptors;
    ProcessSet holders;
};

class Machine::TableLock {
public:
    explicit TableLock(Machine& machine) : threads_(machine.mutex_), file_(machine.file_)
    {
        file_.lock(table_byte);
    }
    TableLock(const TableLock&) = delete;
    TableLock& operator=(const TableLock&) = delete;
    ~TableLock() { file_.unlock(table_byte); }

private:
    std::lock_guard<std::mutex> threads_;
    const MachineFile& file_;
};

Block::~Block()
{
    machine_.drop(*this);
}

std::byte* Block::bytes() const
{
    return machine_.file_.bytes() + machine_.data_offset(id_.index);
}

// Blocks are contiguous in the file, so it is half as large again as the memory, for the gaps.
Machine::Machine(const Settings& settings)
    : device_memory_(settings.device_memory),
      granules_(settings.device_count * (device_memory_ / granule) * 3 / 2 + max_processes),
      file_(file_name(settings), data_offset(granules_))
{
    static_assert(sizeof(Header) <= header_bytes && sizeof(Record) <= record_bytes);
    const TableLock lock(*this);
    collect();
    while (header().members[slot_] || !file_.try_lock(process_byte(slot_))) {
        require(++slot_ < max_processes, CUDA_ERROR_DEVICE_UNAVAILABLE);
    }
    header().members.set(slot_);
    if (header().last_serial == 0) {
        require(getrandom(&header().last_serial, sizeof(uint64_t), 0) > 0,
                CUDA_ERROR_OPERATING_SYSTEM);
    }
    process_serial_ = next_serial();
    header().process_serials.at(slot_) = process_serial_;
}

Machine::Header& Machine::header() const
{
    return *reinterpret_cast<Header*>(file_.bytes());
}

Machine::Record& Machine::record(size_t index) const
{
    return *reinterpret_cast<Record*>(file_.bytes() + header_bytes + index * record_bytes);
}

size_t Machine::data_offset(size_t index) const
{
    return round_up(header_bytes + granules_ * record_bytes, granule) + index * granule;
}

uint64_t Machine::next_serial() const
{
    return ++header().last_serial;
}

std::optional<size_t> Machine::find_room(const BlockInfo& info) const
{
    if (info.size > device_memory_ - header().used_bytes.at(info.device)) {
        return std::nullopt;
    }
    size_t& first_free = header().first_free;
    while (first_free < header().end && record(first_free).granules != 0) {
        first_free += record(first_free).granules;
    }
    const size_t wanted = granules_for(info.size);
    size_t start = first_free;
    for (size_t next = start; next < header().end && next - start < wanted;) {
        if (record(next).granules == 0) {
            ++next;
        } else {
            next += record(next).granules;
            start = next;
        }
    }
    return start + wanted <= granules_ ? std::optional(start) : std::nullopt;
}

std::shared_ptr<Block> Machine::hold(size_t index, bool created_here)
{
    Record& held = record(index);
    ++holds_[index];
    held.holders.set(slot_);
    return std::make_shared<Block>(*this, BlockId{held.serial, index}, held.info, created_here);
}

std::shared_ptr<Block> Machine::allocate(const BlockInfo& info)
{
    const TableLock lock(*this);
    std::optional<size_t> room = find_room(info);
    if (!room) {
        collect();
        room = find_room(info);
    }
    if (!room) {
        throw Failure(CUDA_ERROR_OUT_OF_MEMORY);
    }
    const size_t granules = granules_for(info.size);
    header().end = std::max(header().end, *room + granules);
    record(*room) = {0, next_serial(), info, slot_, false, false, ProcessSet().set(slot_)};
    std::atomic_ref(record(*room).granules).store(granules);
    header().used_bytes.at(info.device) += info.size;
    return hold(*room, true);
}

std::shared_ptr<Block> Machine::open_locked(BlockId id, BlockKind kind)
{
    if (forget_dead_processes()) {
        recount();
    }
    require(id.index < granules_);
    free_if_unused(id.index);
    const Record& found = record(id.index);
    require(found.granules != 0 && found.serial == id.serial && found.info.kind == kind);
    require(kind != BlockKind::legacy || !found.creator_let_go);
    return hold(id.index, false);
}

std::shared_ptr<Block> Machine::open(BlockId id, BlockKind kind)
{
    const TableLock lock(*this);
    return open_locked(id, kind);
}

int Machine::export_descriptor(const Block& block)
{
    const TableLock lock(*this);
    record(block.id().index).has_descriptors = true;
    return file_.make_token(block_byte(block.id().index));
}

std::shared_ptr<Block> Machine::open_descriptor(int descriptor, BlockKind kind)
{
    const TableLock lock(*this);
    const auto index =
        static_cast<size_t>(file_.byte_of_token(descriptor).value_or(0) - block_byte(0));
    require(index < granules_);
    return open_locked({record(index).serial, index}, kind);
}

size_t Machine::free_bytes(int device)
{
    const TableLock lock(*this);
    collect();
    return device_memory_ - header().used_bytes.at(device);
}

bool Machine::is_held_elsewhere(const Block& block)
{
    const TableLock lock(*this);
    collect();
    return record(block.id().index).holders.count() > 1;
}

bool Machine::is_running(uint64_t process_serial)
{
    const TableLock lock(*this);
    if (forget_dead_processes()) {
        recount();
    }
    const auto& serials = header().process_serials;
    const auto* found = std::ranges::find(serials, process_serial);
    return found != serials.end() && header().members[found - serials.begin()];
}

void Machine::drop(const Block& block)
{
    const TableLock lock(*this);
    const size_t index = block.id().index;
    record(index).creator_let_go |= block.created_here();
    if (--holds_[index] == 0) {
        holds_.erase(index);
        record(index).holders[slot_] = false;
        free_if_unused(index);
    }
}

void Machine::free_if_unused(size_t index)
{
    Record& unused = record(index);
    if (unused.granules == 0 || unused.holders.any()) {
        return;
    }
    if (unused.has_descriptors && file_.locked_by_another(block_byte(index))) {
        header().has_orphans = true;
        return;
    }
    file_.discard(data_offset(index), unused.info.size);
    header().first_free = std::min(header().first_free, index);
    header().used_bytes[unused.info.device] -= unused.info.size;
    unused.granules = 0;
}

bool Machine::forget_dead_processes()
{
    ProcessSet dead;
    for (size_t slot = 0; slot < max_processes; ++slot) {
        const bool is_self = process_serial_ != 0 && slot == slot_;
        dead[slot] =
            header().members[slot] && !is_self && !file_.locked_by_another(process_byte(slot));
    }
    if (dead.none()) {
        return false;
    }
    for (size_t index = 0; index < header().end;
         index += std::max<size_t>(record(index).granules, 1)) {
        record(index).holders &= ~dead;
        record(index).creator_let_go |= dead[record(index).creator];
    }
    header().has_orphans = true;
    header().members &= ~dead;
    return true;
}

void Machine::recount()
{
    std::array<size_t, max_devices> used_bytes{};
    header().has_orphans = false;
    for (size_t index = 0; index < header().end;) {
        const Record& next = record(index);
        const size_t granules = std::max<size_t>(next.granules, 1);
        free_if_unused(index);
        used_bytes.at(next.info.device) += next.granules != 0 ? next.info.size : 0;
        index += granules;
    }
    header().used_bytes = used_bytes;
    header().first_free = 0;
}

void Machine::collect()
{
    if (forget_dead_processes() || header().has_orphans) {
        recount();
    }
}

} // namespace simcuda
