#include "tools/info/worker.h"

#include "tools/common/allocation.h"
#include "tools/common/device.h"
#include "tools/info/locate.h"
#include "tools/info/ucp_library.h"

#include <poll.h>

#include <algorithm>
#include <utility>

namespace ipcx::info {
namespace {

constexpr ucp_request_param_t plain{};

std::string fields(const Words& words)
{
    std::string text;
    for (const std::string& word : words) {
        text += word + field_separator;
    }
    return text;
}

std::string list_gpus()
{
    Words words{driver_version()};
    int count = 0;
    IPCX_REQUIRE_CU(cuDeviceGetCount, &count);
    for (int ordinal = 0; ordinal < count; ++ordinal) {
        CUdevice device = 0;
        size_t bytes = 0;
        IPCX_REQUIRE_CU(cuDeviceGet, &device, ordinal);
        IPCX_REQUIRE_CU(cuDeviceTotalMem, &bytes, device);
        words.insert(words.end(), {device_name(device), std::to_string(bytes)});
    }
    return fields(words);
}

// No byte is zero, as a fresh receive buffer's are.
std::vector<uint8_t> message_for(uint32_t kind)
{
    std::vector<uint8_t> bytes(memory_kinds.at(kind).size);
    uint32_t state = kind;
    for (uint8_t& byte : bytes) {
        state = state * 1664525 + 1013904223;
        byte = static_cast<uint8_t>(state >> 24U | 1U);
    }
    return bytes;
}

void write(CUdeviceptr buffer, const std::vector<uint8_t>& bytes)
{
    IPCX_REQUIRE_CU(cuMemcpyAsync, buffer, reinterpret_cast<CUdeviceptr>(bytes.data()),
                    bytes.size(), nullptr);
    IPCX_REQUIRE_CU(cuStreamSynchronize, nullptr);
}

class Worker {
public:
    std::string carry_out(const InfoRequest& request, const std::string& text);
    void progress_until_readable(const WorkerSocket& socket) const;

private:
    std::string start_ucx();
    Words open_ucx(Cleanup& cleanup); // Gives its transports.
    std::string address() const;
    void connect(const std::string& address);
    CUdeviceptr allocate(Memory memory);
    CUdeviceptr allocate_with(Memory memory, const std::vector<uint8_t>& bytes);
    std::string expose(const MemoryKind& kind);
    void put(const MemoryKind& kind, const std::string& exposed);
    std::string transfer(const InfoRequest& request, const std::string& text);
    void check(uint32_t kind) const;
    void wait(ucs_status_ptr_t request) const;

    std::optional<Device> device_;
    std::optional<UcpLibrary> ucx_;
    ucp_context_h context_ = nullptr;
    ucp_worker_h worker_ = nullptr;
    ucp_ep_h endpoint_ = nullptr; // The worker owns it.
    CUdeviceptr source_ = 0;
    CUdeviceptr target_ = 0;
    std::optional<Cleanup> cleanup_{std::in_place};
};

std::string Worker::carry_out(const InfoRequest& request, const std::string& text)
{
    const MemoryKind& kind = memory_kinds.at(request.kind);
    switch (request.command) {
    case Command::list_gpus:
        return list_gpus();
    case Command::use_gpu:
        device_.emplace(request.device).make_current();
        break;
    case Command::load_ucx:
        ucx_.emplace(text);
        return fields({ucx_->path(), ucx_->ucp_get_version_string(), ucx_->why_unknown()});
    case Command::start_ucx:
        return start_ucx();
    case Command::restart_with_bounce:
        setenv("UCX_CUDA_IPCX_ENGINE", "bounce", 1);
        open_ucx(cleanup_.emplace());
        break;
    case Command::plugin:
        return loaded_library("libuct_ipcx");
    case Command::setting:
        return ucx_.value().setting(text);
    case Command::address:
        return address();
    case Command::connect:
        connect(text);
        break;
    case Command::allocate_source:
        source_ = allocate_with(kind.from, message_for(request.kind));
        break;
    case Command::allocate_target:
        target_ = allocate_with(kind.to, std::vector<uint8_t>(kind.size));
        break;
    case Command::clear_target:
        write(target_, std::vector<uint8_t>(kind.size));
        break;
    case Command::expose:
        return expose(kind);
    case Command::send:
    case Command::put:
    case Command::receive:
        return transfer(request, text);
    case Command::check:
        check(request.kind);
        break;
    }
    return "";
}

// The peer's transfer may still need an answer from this end.
void Worker::progress_until_readable(const WorkerSocket& socket) const
{
    pollfd waiting{socket.descriptor(), POLLIN, 0};
    while (worker_ != nullptr && poll(&waiting, 1, 1) == 0) {
        while (ucx_->ucp_worker_progress(worker_) != 0) {
        }
    }
}

// The first start shows what a program would get. With the second, ipcx explains every staged
// buffer.
std::string Worker::start_ucx()
{
    Words transports;
    {
        Cleanup first;
        transports = open_ucx(first);
    }
    if (std::ranges::find(transports, "cuda_ipcx") != transports.end()) {
        setenv("UCX_CUDA_IPCX_STRICT", "y", 1);
        open_ucx(*cleanup_);
    }
    return fields(transports);
}

Words Worker::open_ucx(Cleanup& cleanup)
{
    const UcpLibrary& ucx = ucx_.value();
    ucp_params_t parameters{};
    parameters.field_mask = UCP_PARAM_FIELD_FEATURES;
    parameters.features = UCP_FEATURE_TAG | UCP_FEATURE_RMA;
    // An older UCX warns of a newer API than its own, and nothing newer than 1.19's is used.
    ucx.check(ucx.ucp_init_version(1, 19, &parameters, nullptr, &context_), "ucp_init");
    cleanup.add([&ucx, context = context_] { ucx.ucp_cleanup(context); });

    const ucp_worker_params_t defaults{};
    ucx.check(ucx.ucp_worker_create(context_, &defaults, &worker_), "ucp_worker_create");
    cleanup.add([this] { ucx_->ucp_worker_destroy(std::exchange(worker_, nullptr)); });

    // Open MPI reads the same lines: "# resource 0 : md 0 dev 0 flags -- self/memory".
    const TextStream stream;
    ucx.ucp_context_print_info(context_, stream.file());
    Words transports;
    for (const std::string& line : split(stream.text(), '\n')) {
        if (const Words words = split(line, ' '); words.size() > 2 && words[1] == "resource") {
            transports.push_back(words.back().substr(0, words.back().find('/')));
        }
    }
    return transports;
}

std::string Worker::address() const
{
    ucp_address_t* address = nullptr;
    size_t length = 0;
    ucx_->check(ucx_->ucp_worker_get_address(worker_, &address, &length), "getting an address");
    std::string text(reinterpret_cast<const char*>(address), length);
    ucx_->ucp_worker_release_address(worker_, address);
    return text;
}

void Worker::connect(const std::string& address)
{
    ucp_ep_params_t parameters{};
    parameters.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    parameters.address = reinterpret_cast<const ucp_address_t*>(address.data());
    ucx_->check(ucx_->ucp_ep_create(worker_, &parameters, &endpoint_), "ucp_ep_create");
}

CUdeviceptr Worker::allocate(Memory memory)
{
    switch (memory) {
    case Memory::legacy:
        return allocate_device(transfer_size, *cleanup_);
    case Memory::vmm:
        return allocate_virtual(transfer_size, transfer_size, Export::by_descriptor, *cleanup_);
    case Memory::pool:
        return allocate_from_pool(transfer_size, Export::by_descriptor, *cleanup_);
    case Memory::default_pool:
        return allocate_from_pool(transfer_size, Export::none, *cleanup_);
    case Memory::managed:
        return allocate_managed(transfer_size, *cleanup_);
    case Memory::pinned:
        return allocate_pinned(transfer_size, *cleanup_);
    }
    throw std::logic_error("an unknown kind of memory");
}

CUdeviceptr Worker::allocate_with(Memory memory, const std::vector<uint8_t>& bytes)
{
    const CUdeviceptr buffer = allocate(memory);
    write(buffer, bytes);
    return buffer;
}

std::string Worker::expose(const MemoryKind& kind)
{
    ucp_mem_map_params_t parameters{};
    parameters.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH;
    parameters.address = reinterpret_cast<void*>(target_);
    parameters.length = kind.size;
    ucp_mem_h memh = nullptr;
    ucx_->check(ucx_->ucp_mem_map(context_, &parameters, &memh), "ucp_mem_map");
    cleanup_->add([this, memh] { ucx_->ucp_mem_unmap(context_, memh); });

    void* key = nullptr;
    size_t length = 0;
    ucx_->check(ucx_->ucp_rkey_pack(context_, memh, &key, &length), "ucp_rkey_pack");
    std::string text =
        std::to_string(target_) + " " + std::string(static_cast<const char*>(key), length);
    ucx_->ucp_rkey_buffer_release(key);
    return text;
}

void Worker::put(const MemoryKind& kind, const std::string& exposed)
{
    size_t space = 0;
    const uint64_t target = std::stoull(exposed, &space);
    ucp_rkey_h key = nullptr;
    ucx_->check(ucx_->ucp_ep_rkey_unpack(endpoint_, &exposed.at(space + 1), &key),
                "unpacking a key");
    cleanup_->add([this, key] { ucx_->ucp_rkey_destroy(key); });
    wait(ucx_->ucp_put_nbx(endpoint_, reinterpret_cast<void*>(source_), kind.size, target, key,
                           &plain));
    wait(ucx_->ucp_ep_flush_nbx(endpoint_, &plain));
}

std::string Worker::transfer(const InfoRequest& request, const std::string& text)
{
    const MemoryKind& kind = memory_kinds.at(request.kind);
    const uint64_t direct = ucx_->counter(kind.counter);
    const uint64_t by_proxy = ucx_->counter("proxy_bytes");
    if (request.command == Command::put) {
        put(kind, text);
    } else if (request.command == Command::send) {
        wait(ucx_->ucp_tag_send_nbx(endpoint_, reinterpret_cast<void*>(source_), kind.size,
                                    request.kind, &plain));
    } else {
        wait(ucx_->ucp_tag_recv_nbx(worker_, reinterpret_cast<void*>(target_), kind.size,
                                    request.kind, ~ucp_tag_t{0}, &plain));
    }
    return std::to_string(ucx_->counter(kind.counter) - direct) + " " +
           std::to_string(ucx_->counter("proxy_bytes") - by_proxy);
}

void Worker::check(uint32_t kind) const
{
    std::vector<uint8_t> held(memory_kinds.at(kind).size);
    IPCX_REQUIRE_CU(cuMemcpyAsync, reinterpret_cast<CUdeviceptr>(held.data()), target_, held.size(),
                    nullptr);
    IPCX_REQUIRE_CU(cuStreamSynchronize, nullptr);
    if (held != message_for(kind)) {
        throw std::runtime_error("wrong bytes arrived");
    }
}

// ipcx_info ends a process that takes too long.
void Worker::wait(ucs_status_ptr_t request) const
{
    ucs_status_t status = UCS_PTR_STATUS(request);
    if (UCS_PTR_IS_PTR(request)) {
        while ((status = ucx_->ucp_request_check_status(request)) == UCS_INPROGRESS) {
            if (ucx_->ucp_worker_progress(worker_) == 0) {
                sched_yield();
            }
        }
        ucx_->ucp_request_free(request);
    }
    ucx_->check(status, "the transfer");
}

} // namespace

void serve(const WorkerSocket& socket)
{
    // ipcx_info reads the messages.
    setenv("UCX_LOG_LEVEL", "warn", 1);
    unsetenv("UCX_LOG_FILE");
    setenv("UCX_NET_DEVICES", "lo", 0);

    Worker worker;
    while (const auto request = socket.receive<InfoRequest>()) {
        Message<InfoReply> reply;
        try {
            reply.text = worker.carry_out(request->header, request->text);
        } catch (const Unsupported& error) {
            reply = {{InfoReply::Outcome::unsupported}, error.what()};
        } catch (const std::exception& error) {
            reply = {{InfoReply::Outcome::failed}, error.what()};
        }
        std::fflush(stdout);
        socket.send(reply);
        worker.progress_until_readable(socket);
    }
}

} // namespace ipcx::info
