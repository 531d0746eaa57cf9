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
std::vector<uint8_t> message_for(Memory memory)
{
    std::vector<uint8_t> bytes(transfer_size);
    uint32_t state = static_cast<uint32_t>(memory);
    for (uint8_t& byte : bytes) {
        state = state * 1664525 + 1013904223;
        byte = static_cast<uint8_t>(state >> 24U | 1U);
    }
    return bytes;
}

class Worker {
public:
    std::string carry_out(const Request& request, const std::string& text);
    void progress_until_readable(const Channel& channel) const;

private:
    std::string start_ucx();
    Words open_ucx(Cleanup& cleanup); // Gives its transports.
    std::string address() const;
    void connect(const std::string& address);
    CUdeviceptr allocate(Memory memory);
    std::string transfer(Memory memory, bool sends);
    void wait(ucs_status_ptr_t request) const;

    std::optional<Device> device_;
    std::optional<UcpLibrary> ucx_;
    ucp_worker_h worker_ = nullptr;
    ucp_ep_h endpoint_ = nullptr; // The worker owns it.
    CUdeviceptr buffer_ = 0;
    Cleanup cleanup_;
};

std::string Worker::carry_out(const Request& request, const std::string& text)
{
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
    case Command::plugin:
        return loaded_library("libuct_ipcx");
    case Command::setting:
        return ucx_.value().setting(text);
    case Command::address:
        return address();
    case Command::connect:
        connect(text);
        break;
    case Command::allocate:
        buffer_ = allocate(request.memory);
        break;
    case Command::send:
    case Command::receive:
        return transfer(request.memory, request.command == Command::send);
    }
    return "";
}

// The peer's transfer may still need an answer from this end.
void Worker::progress_until_readable(const Channel& channel) const
{
    pollfd waiting{channel.descriptor(), POLLIN, 0};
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
        open_ucx(cleanup_);
    }
    return fields(transports);
}

Words Worker::open_ucx(Cleanup& cleanup)
{
    const UcpLibrary& ucx = ucx_.value();
    ucp_params_t parameters{};
    parameters.field_mask = UCP_PARAM_FIELD_FEATURES;
    parameters.features = UCP_FEATURE_TAG;
    ucp_context_h context = nullptr;
    // An older UCX warns of a newer API than its own, and nothing newer than 1.19's is used.
    ucx.check(ucx.ucp_init_version(1, 19, &parameters, nullptr, &context), "ucp_init");
    cleanup.add([&ucx, context] { ucx.ucp_cleanup(context); });

    const ucp_worker_params_t defaults{};
    ucx.check(ucx.ucp_worker_create(context, &defaults, &worker_), "ucp_worker_create");
    cleanup.add([this] { ucx_->ucp_worker_destroy(std::exchange(worker_, nullptr)); });

    // Open MPI reads the same lines: "# resource 0 : md 0 dev 0 flags -- self/memory".
    const TextStream stream;
    ucx.ucp_context_print_info(context, stream.file());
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
        return allocate_device(transfer_size, cleanup_);
    case Memory::vmm:
        return allocate_virtual(transfer_size, transfer_size, Export::by_descriptor, cleanup_);
    case Memory::pool:
        return allocate_from_pool(transfer_size, Export::by_descriptor, cleanup_);
    case Memory::default_pool:
        return allocate_from_pool(transfer_size, Export::none, cleanup_);
    case Memory::managed:
        return allocate_managed(transfer_size, cleanup_);
    }
    throw std::logic_error("an unknown kind of memory");
}

std::string Worker::transfer(Memory memory, bool sends)
{
    const char* counter = memory_kinds.at(static_cast<size_t>(memory)).counter;
    const uint64_t before = ucx_->counter(counter);
    const std::vector<uint8_t> message = message_for(memory);
    std::vector<uint8_t> held = sends ? message : std::vector<uint8_t>(transfer_size);
    IPCX_REQUIRE_CU(cuMemcpyHtoD, buffer_, held.data(), transfer_size);
    IPCX_REQUIRE_CU(cuStreamSynchronize, nullptr);

    void* const buffer = reinterpret_cast<void*>(buffer_);
    const auto tag = static_cast<ucp_tag_t>(memory);
    const ucp_request_param_t plain{};
    wait(sends
             ? ucx_->ucp_tag_send_nbx(endpoint_, buffer, transfer_size, tag, &plain)
             : ucx_->ucp_tag_recv_nbx(worker_, buffer, transfer_size, tag, ~ucp_tag_t{0}, &plain));

    IPCX_REQUIRE_CU(cuMemcpyDtoH, held.data(), buffer_, transfer_size);
    if (held != message) {
        throw std::runtime_error("wrong bytes arrived");
    }
    return std::to_string(ucx_->counter(counter) - before);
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

void serve(const Channel& channel)
{
    // ipcx_info reads the messages.
    setenv("UCX_LOG_LEVEL", "warn", 1);
    unsetenv("UCX_LOG_FILE");
    setenv("UCX_NET_DEVICES", "lo", 0);

    Worker worker;
    while (const auto request = channel.receive<Request>()) {
        Message<Reply> reply;
        try {
            reply.text = worker.carry_out(request->header, request->text);
        } catch (const Unsupported& error) {
            reply = {{Reply::Outcome::unsupported}, error.what()};
        } catch (const std::exception& error) {
            reply = {{Reply::Outcome::failed}, error.what()};
        }
        std::fflush(stdout);
        channel.send(reply);
        worker.progress_until_readable(channel);
    }
}

} // namespace ipcx::info
