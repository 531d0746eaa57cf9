#include "interpose/builtin_keys.h"

#include "copy/blocking.h"
#include "interpose/foreign.h"
#include "runtime/runtime.h"

#include <sys/uio.h>

#include <cstring>

namespace ipcx::interpose {
namespace {

using importer::UnpackedRkey;

// UCP packs the transports' keys one after another, and unpacks them in that order.
constexpr uintptr_t longest_packed_keys = 4096;
thread_local uintptr_t last_own_key = 0;
thread_local std::optional<uint32_t> last_mapped_checksum;

layout::Component original{};
std::atomic<bool> builtin_has_endpoint{false};
std::atomic<uct_ep_create_func_t> builtin_ep_create{nullptr};
std::atomic<uct_ep_put_zcopy_func_t> builtin_put{nullptr};
std::atomic<uct_ep_get_zcopy_func_t> builtin_get{nullptr};

// These follow the slots that every release has. `handle` came with the second.
constexpr size_t mem_elem_pack_slot = 11;
constexpr size_t mem_elem_release_slot = 12;
ucs_status_t (*builtin_mem_elem_pack)(uct_md_h, uct_mem_h, uct_rkey_t, void* element,
                                      void** handle) = nullptr;
void (*builtin_mem_elem_release)(uct_md_h, void* handle) = nullptr;

// The built-in's keys and handles are aligned pointers, so ipcx's are set apart by their last bit.
uintptr_t lend(UnpackedRkey* reference)
{
    return reinterpret_cast<uintptr_t>(reference) | 1U;
}

UnpackedRkey* lent_as(uintptr_t key)
{
    return (key & 1U) != 0 && key != UCT_INVALID_RKEY ? reinterpret_cast<UnpackedRkey*>(key - 1)
                                                      : nullptr;
}

// ipcx's key at `own`, if it and the built-in's belong to one of UCP's. That begins with a map of
// memory domains and a type, and then has each key after its size. ipcx's is the first, or follows
// the empty key of its domain for user mappings. An earlier key may have lain at `own`, in memory
// that has gone since, or now holds a key from another host.
std::optional<PackedRkey> key_beside(uintptr_t own, uintptr_t builtins)
{
    constexpr size_t first_key = sizeof(uint64_t) + 3;
    std::vector<uint8_t> bytes(builtins - own + first_key);
    const iovec to{bytes.data(), bytes.size()};
    const iovec from{reinterpret_cast<void*>(own - first_key), bytes.size()};
    if (bytes.size() < first_key + packed_key_size ||
        process_vm_readv(getpid(), &to, 1, &from, 1, 0) != std::ssize(bytes)) {
        return std::nullopt;
    }
    // Otherwise that byte is the type, and zero would mean host memory.
    const bool follows_empty_key = bytes[first_key - 2] == 0;
    uint64_t domains = 0;
    std::memcpy(&domains, &bytes[follows_empty_key ? 0 : 1], sizeof(domains));
    size_t at = first_key;
    for (int left = std::popcount(domains) - (follows_empty_key ? 1 : 0);
         left > 1 && at < bytes.size(); --left) {
        at += bytes[at - 1] + 1U;
    }
    FallbackReason why_not{};
    return at == bytes.size() ? read_key(&bytes[first_key], why_not) : std::nullopt;
}

ucs_status_t builtin_unpack(layout::Component* component, const void* packed,
                            const layout::RkeyUnpackParams* params, uct_rkey_t* key, void** handle)
{
    const uintptr_t own = std::exchange(last_own_key, 0);
    const auto builtins = reinterpret_cast<uintptr_t>(packed);
    const bool follows_own = builtins - own < longest_packed_keys;
    // Only the GPU-side API, and peers that ipcx does not reach, give it an endpoint.
    if (follows_own && !builtin_has_endpoint) {
        return UCS_ERR_UNREACHABLE;
    }
    try {
        Runtime* const runtime = Runtime::current();
        const bool serves = follows_own && last_mapped_checksum && runtime != nullptr &&
                            builtin_mem_elem_pack != nullptr;
        if (const std::optional<PackedRkey> own_key =
                serves ? key_beside(own, builtins) : std::nullopt;
            own_key && own_key->checksum == last_mapped_checksum) {
            *key = lend(runtime->dispatcher.importer.leave_for_later(*own_key).release());
            *handle = nullptr;
            return UCS_OK;
        }
    } catch (...) {
        IPCX_LOG(debug, "leaving a key to the built-in: %s", current_error().what());
    }
    return original.rkey_unpack(component, packed, params, key, handle);
}

ucs_status_t builtin_release(layout::Component* component, uct_rkey_t key, void* handle)
{
    if (UnpackedRkey* const rkey = lent_as(key)) {
        rkey->release();
        return UCS_OK;
    }
    return original.rkey_release(component, key, handle);
}

// UCP has asked ipcx first.
ucs_status_t builtin_pointer(layout::Component* component, uct_rkey_t key, void* handle,
                             uint64_t remote, void** pointer)
{
    return lent_as(key) != nullptr ? UCS_ERR_UNREACHABLE
                                   : original.rkey_ptr(component, key, handle, remote, pointer);
}

// Settings can give the built-in a lane for data beside ipcx's. Its put and get would take a lent
// key for one of their own, so ipcx makes these copies.
template <copy::Direction Direction>
ucs_status_t builtin_zcopy(uct_ep_h ep, const uct_iov_t* iov, size_t count, uint64_t remote,
                           uct_rkey_t key, uct_completion_t* completion)
{
    constexpr bool is_put = Direction == copy::Direction::put;
    UnpackedRkey* const rkey = lent_as(key);
    if (rkey == nullptr) {
        return (is_put ? builtin_put : builtin_get).load()(ep, iov, count, remote, key, completion);
    }
    return guarded("a GPU transfer failed", [&] {
        // The built-in takes one iov of one element.
        const Span local{reinterpret_cast<uintptr_t>(iov->buffer), iov->length};
        if (local.length != 0) {
            const uint64_t mapped = Runtime::lend_pointer(*rkey, {remote, local.length});
            copy::copy_and_wait(Runtime::current()->contexts, Direction, local, mapped);
        }
        return UCS_OK;
    });
}

ucs_status_t mem_elem_pack(uct_md_h md, uct_mem_h memh, uct_rkey_t key, void* element,
                           void** handle)
{
    UnpackedRkey* const rkey = lent_as(key);
    if (rkey == nullptr) {
        return builtin_mem_elem_pack(md, memh, key, element, handle);
    }
    return guarded("a kernel cannot reach a peer's memory", [&] {
        const uint64_t remote = rkey->bounds().start;
        const uint64_t mapped_offset = Runtime::lend_pointer(*rkey, {remote, 1}) - remote;
        std::memcpy(element, &mapped_offset, sizeof(mapped_offset));
        if (builtin_mem_elem_release != nullptr) {
            rkey->retain();
            *handle = reinterpret_cast<void*>(lend(rkey));
        }
        return UCS_OK;
    });
}

void mem_elem_release(uct_md_h md, void* handle)
{
    if (UnpackedRkey* const rkey = lent_as(reinterpret_cast<uintptr_t>(handle))) {
        rkey->release();
    } else {
        builtin_mem_elem_release(md, handle);
    }
}

} // namespace

void hook_builtin_keys(layout::Component& builtin)
{
    original.rkey_unpack = std::exchange(builtin.rkey_unpack, builtin_unpack);
    original.rkey_release = std::exchange(builtin.rkey_release, builtin_release);
    original.rkey_ptr = std::exchange(builtin.rkey_ptr, builtin_pointer);
}

void watch_builtin_iface(uct_md_h md, uct_iface_h iface)
{
    // All of its memory domains share one table.
    static std::once_flag once;
    std::call_once(once, [ops = reinterpret_cast<layout::Md*>(md)->ops] {
        if (ucx.uct_md_mem_elem_release != nullptr) {
            builtin_mem_elem_release = replace_slot(ops, mem_elem_release_slot, &mem_elem_release);
        }
        if (ucx.release->minor >= 21) {
            builtin_mem_elem_pack = replace_slot(ops, mem_elem_pack_slot, &mem_elem_pack);
        }
    });
    builtin_put = std::exchange(iface->ops.ep_put_zcopy, builtin_zcopy<copy::Direction::put>);
    builtin_get = std::exchange(iface->ops.ep_get_zcopy, builtin_zcopy<copy::Direction::get>);
    builtin_ep_create =
        std::exchange(iface->ops.ep_create, [](const uct_ep_params_t* params, uct_ep_h* created) {
            builtin_has_endpoint = true;
            return builtin_ep_create.load()(params, created);
        });
}

void note_own_key(const void* packed, bool is_mapped)
{
    last_mapped_checksum.reset();
    if (is_mapped) {
        std::memcpy(&last_mapped_checksum.emplace(),
                    static_cast<const std::byte*>(packed) + offsetof(PackedRkey, checksum),
                    sizeof(uint32_t));
    }
    last_own_key = reinterpret_cast<uintptr_t>(packed);
}

} // namespace ipcx::interpose
