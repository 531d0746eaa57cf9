#include "tools/bench/worker/link.h"

#include "tools/common/worker_socket.h"

#include <cstring>
#include <poll.h>
#include <sched.h>
#include <stdexcept>
#include <vector>

namespace ipcx::bench {
namespace {

constexpr ucp_tag_t whole_tag = ~ucp_tag_t{0};

ucp_tag_t tag_of(uint32_t sender, Topic topic)
{
    return ucp_tag_t{sender} << 8U | static_cast<ucp_tag_t>(topic);
}

ucp_request_param_t with_flags(uint32_t flags) noexcept
{
    ucp_request_param_t parameters{};
    parameters.op_attr_mask = flags;
    return parameters;
}

ucp_ep_h create_endpoint(ucp_worker_h worker, const std::string& address,
                         ucp_err_handling_mode_t mode)
{
    ucp_ep_params_t parameters{};
    parameters.field_mask =
        UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE;
    parameters.address = reinterpret_cast<const ucp_address_t*>(address.data());
    parameters.err_mode = mode;
    ucp_ep_h endpoint = nullptr;
    check_ucx(ucp_ep_create(worker, &parameters, &endpoint), "ucp_ep_create");
    return endpoint;
}

} // namespace

const ucp_request_param_t Link::nonblocking = with_flags(UCP_OP_ATTR_FLAG_MULTI_SEND);
const ucp_request_param_t Link::blocking = with_flags(UCP_OP_ATTR_FLAG_FAST_CMPL);

void check_ucx(ucs_status_t status, const char* call)
{
    if (status != UCS_OK) {
        throw std::runtime_error(std::string(call) + " failed: " + ucs_status_string(status));
    }
}

UcpContext::UcpContext(Features features)
{
    ucp_params_t parameters{};
    parameters.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED;
    parameters.features = UCP_FEATURE_TAG | UCP_FEATURE_RMA;
    if (features.wakeup) {
        parameters.features |= UCP_FEATURE_WAKEUP;
    }
    parameters.mt_workers_shared = features.shared_context ? 1 : 0;
    check_ucx(ucp_init(&parameters, nullptr, &context_), "ucp_init");
}

Link::Link(ucp_context_h context, Features features, uint32_t rank)
    : context_(context), rank_(rank),
      error_mode_(features.error_handling ? UCP_ERR_HANDLING_MODE_PEER : UCP_ERR_HANDLING_MODE_NONE)
{
    ucp_worker_params_t parameters{};
    parameters.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    parameters.thread_mode =
        features.shared_worker ? UCS_THREAD_MODE_MULTI : UCS_THREAD_MODE_SERIALIZED;
    check_ucx(ucp_worker_create(context, &parameters, &worker_), "ucp_worker_create");

    // A UCX that was built without threads grants a lesser mode, and no error.
    ucp_worker_attr_t attributes{};
    attributes.field_mask = UCP_WORKER_ATTR_FIELD_THREAD_MODE;
    check_ucx(ucp_worker_query(worker_, &attributes), "ucp_worker_query");
    if (features.shared_worker && attributes.thread_mode != UCS_THREAD_MODE_MULTI) {
        throw tools::Unsupported("this UCX has no UCS_THREAD_MODE_MULTI");
    }
    if (features.wakeup) {
        check_ucx(ucp_worker_get_efd(worker_, &descriptor_), "ucp_worker_get_efd");
    }
}

std::string Link::address() const
{
    ucp_worker_attr_t attributes{};
    attributes.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS;
    check_ucx(ucp_worker_query(worker_, &attributes), "ucp_worker_query");
    std::string address(reinterpret_cast<const char*>(attributes.address),
                        attributes.address_length);
    ucp_worker_release_address(worker_, attributes.address);
    return address;
}

void Link::connect(uint32_t peer, const std::string& address)
{
    endpoints_.at(peer) = create_endpoint(worker_, address, error_mode_);
    addresses_.at(peer) = address;
}

ucp_ep_h Link::connect_again(uint32_t peer) const
{
    return create_endpoint(worker_, addresses_.at(peer), error_mode_);
}

ucp_ep_h Link::loopback() const
{
    if (loopback_ == nullptr) {
        loopback_ = create_endpoint(worker_, address(), UCP_ERR_HANDLING_MODE_PEER);
    }
    return loopback_;
}

std::string Link::transports_to(uint32_t peer) const
{
    std::vector<ucp_transport_entry_t> lanes(64);
    ucp_ep_attr_t attributes{};
    attributes.field_mask = UCP_EP_ATTR_FIELD_TRANSPORTS;
    attributes.transports = {lanes.data(), static_cast<unsigned>(lanes.size()), sizeof(lanes[0])};
    check_ucx(ucp_ep_query(endpoint(peer), &attributes), "ucp_ep_query");
    lanes.resize(attributes.transports.num_entries);

    std::string names;
    for (const ucp_transport_entry_t& lane : lanes) {
        names.append(names.empty() ? "" : ",").append(lane.transport_name);
    }
    return names;
}

bool Link::progress() const
{
    const bool happened = ucp_worker_progress(worker_) != 0;
    if (!happened && yielding_) {
        sched_yield();
    }
    return happened;
}

void Link::sleep() const
{
    const ucs_status_t status = ucp_worker_arm(worker_);
    if (status != UCS_ERR_BUSY) {
        check_ucx(status, "ucp_worker_arm");
        pollfd events = {descriptor_, POLLIN, 0};
        poll(&events, 1, -1);
    }
}

void Link::wait(ucs_status_ptr_t request, const char* call) const
{
    if (!UCS_PTR_IS_PTR(request)) {
        check_ucx(UCS_PTR_STATUS(request), call);
        return;
    }
    ucs_status_t status = UCS_OK;
    while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS) {
        // A progress call can complete a request and still count nothing.
        if (!progress() && descriptor_ >= 0 &&
            ucp_request_check_status(request) == UCS_INPROGRESS) {
            sleep();
        }
    }
    ucp_request_free(request);
    check_ucx(status, call);
}

void Link::wait_all(std::vector<ucs_status_ptr_t>& requests, const char* call) const
{
    for (ucs_status_ptr_t request : requests) {
        wait(request, call);
    }
    requests.clear();
}

void Link::flush(uint32_t peer) const
{
    wait(ucp_ep_flush_nbx(endpoint(peer), &plain), "a flush");
}

ucs_status_ptr_t Link::send(uint32_t peer, Topic topic, const void* data, size_t size,
                            const ucp_request_param_t& parameters) const
{
    return ucp_tag_send_nbx(endpoint(peer), data, size, tag_of(rank_, topic), &parameters);
}

ucs_status_ptr_t Link::send_acknowledged(uint32_t peer, Topic topic, const void* data, size_t size,
                                         const ucp_request_param_t& parameters) const
{
    return ucp_tag_send_sync_nbx(endpoint(peer), data, size, tag_of(rank_, topic), &parameters);
}

ucs_status_ptr_t Link::receive(uint32_t peer, Topic topic, void* data, size_t size,
                               const ucp_request_param_t& parameters) const
{
    return ucp_tag_recv_nbx(worker_, data, size, tag_of(peer, topic), whole_tag, &parameters);
}

void Link::signal(uint32_t peer) const
{
    wait(send(peer, Topic::signal, nullptr, 0), "sending a signal");
}

void Link::await_signal(uint32_t peer) const
{
    wait(receive(peer, Topic::signal, nullptr, 0), "receiving a signal");
}

void Link::barrier(uint32_t ranks) const
{
    if (rank_ != 0) {
        signal(0);
        await_signal(0);
        return;
    }
    for (uint32_t peer = 1; peer < ranks; ++peer) {
        await_signal(peer);
    }
    for (uint32_t peer = 1; peer < ranks; ++peer) {
        signal(peer);
    }
}

std::string Link::trade(const std::string& text, uint32_t to, uint32_t from) const
{
    ucs_status_ptr_t sending = send(to, Topic::text, text.data(), text.size());
    ucp_tag_recv_info_t arrived{};
    while (ucp_tag_probe_nb(worker_, tag_of(from, Topic::text), whole_tag, 0, &arrived) ==
           nullptr) {
        progress();
    }
    std::string received(arrived.length, '\0');
    wait(receive(from, Topic::text, received.data(), received.size()), "receiving a text");
    wait(sending, "sending a text");
    return received;
}

RemoteBuffer::RemoteBuffer(ucp_ep_h endpoint, const std::string& packed)
{
    std::memcpy(&address_, packed.data(), sizeof(address_));
    check_ucx(ucp_ep_rkey_unpack(endpoint, packed.data() + sizeof(address_), &key_),
              "ucp_ep_rkey_unpack");
}

} // namespace ipcx::bench
