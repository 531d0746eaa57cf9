#include "gtest/transport/node.h"

#include "rkey/packed_rkey.h"

#include <ucm/api/ucm.h>

#include <poll.h>

#include <algorithm>
#include <atomic>
#include <random>
#include <thread>
#include <utility>

void PrintTo(ucs_status_t status, std::ostream* stream)
{
    *stream << ucs_status_string(status);
}

namespace ipcx::test {
namespace {

// After the map of memory domains and the memory type, each of a packed key's parts follows its
// size. The first part is the empty one of ipcx's domain for user mappings.
constexpr size_t first_key_size = 10;

constexpr auto request_limit = 30s;

std::atomic<double> grace_to_restore{0};

int or_other(const Rank& rank, int index)
{
    return index < 0 ? rank.other() : index;
}

void forget(ucs_status_ptr_t request)
{
    if (UCS_PTR_IS_PTR(request)) {
        ucp_request_free(request);
    } else {
        EXPECT_EQ(UCS_PTR_STATUS(request), UCS_OK);
    }
}

} // namespace

void require_ucs(ucs_status_t status, const char* what)
{
    if (status != UCS_OK) {
        throw std::runtime_error(std::string(what) + ": " + ucs_status_string(status));
    }
}

unsigned minor_of_ucx()
{
    unsigned major = 0;
    unsigned minor = 0;
    unsigned patch = 0;
    ucp_get_version(&major, &minor, &patch);
    return minor;
}

std::vector<uct_component_h> all_components()
{
    uct_component_h* components = nullptr;
    unsigned count = 0;
    require_ucs(uct_query_components(&components, &count), "uct_query_components");
    std::vector all(components, components + count);
    uct_release_component_list(components);
    return all;
}

uct_component_h component_named(std::string_view name)
{
    for (uct_component_h component : all_components()) {
        uct_component_attr_t attributes{};
        attributes.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME;
        if (uct_component_query(component, &attributes) == UCS_OK && attributes.name == name) {
            return component;
        }
    }
    throw std::runtime_error("UCX lacks a component");
}

void hurry_ucms_own_patches()
{
    grace_to_restore = std::exchange(ucm_global_opts.bistro_grace_duration, 0);
}

UcpContext::UcpContext(const NodeOptions& options)
{
    ucp_config_t* config = nullptr;
    require_ucs(ucp_config_read(nullptr, nullptr, &config), "ucp_config_read");
    const std::unique_ptr<ucp_config_t, void (*)(ucp_config_t*)> owner(config, ucp_config_release);
    if (options.transports != nullptr) {
        require_ucs(ucp_config_modify(config, "TLS", options.transports), "ucp_config_modify");
    }
    ucp_params_t params{};
    params.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED;
    params.features = UCP_FEATURE_TAG | UCP_FEATURE_RMA | UCP_FEATURE_AM | UCP_FEATURE_STREAM |
                      (options.sleeps ? UCP_FEATURE_WAKEUP : 0) | options.more_features;
    params.mt_workers_shared = 1;
    // A UCX warns if it is older than the program asks for, and 1.19 is the oldest that ipcx knows.
    require_ucs(ucp_init_version(1, 19, &params, config, &context_), "ucp_init");
    if (const double grace = grace_to_restore.exchange(0); grace != 0) {
        ucm_global_opts.bistro_grace_duration = grace;
    }
}

UcpContext::~UcpContext()
{
    ucp_cleanup(context_);
}

Worker::Worker(const UcpContext& context, const NodeOptions& options) : options_(options)
{
    ucp_worker_params_t params{};
    params.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    params.thread_mode = options.thread_mode;
    require_ucs(ucp_worker_create(context.get(), &params, &worker_), "ucp_worker_create");
}

Worker::~Worker()
{
    ucp_worker_destroy(worker_);
}

Bytes Worker::address() const
{
    ucp_address_t* address = nullptr;
    size_t size = 0;
    require_ucs(ucp_worker_get_address(worker_, &address, &size), "ucp_worker_get_address");
    Bytes bytes(reinterpret_cast<uint8_t*>(address), reinterpret_cast<uint8_t*>(address) + size);
    ucp_worker_release_address(worker_, address);
    return bytes;
}

ucp_ep_h Worker::connect(const Bytes& address)
{
    ucp_ep_params_t params{};
    params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    params.address = reinterpret_cast<const ucp_address_t*>(address.data());
    if (options_.error_handling) {
        params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
        params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
        params.err_handler = {[](void* self, ucp_ep_h ep, ucs_status_t status) {
                                  static_cast<Worker*>(self)->failures_[ep] = status;
                              },
                              this};
    }
    ucp_ep_h ep = nullptr;
    require_ucs(ucp_ep_create(worker_, &params, &ep), "ucp_ep_create");
    failures_.erase(ep);
    return ep;
}

bool Worker::has_lane(ucp_ep_h ep, const std::string& transport) const
{
    std::array<ucp_transport_entry_t, 16> lanes{};
    ucp_ep_attr_t attributes{};
    attributes.field_mask = UCP_EP_ATTR_FIELD_TRANSPORTS;
    attributes.transports = {lanes.data(), lanes.size(), sizeof(lanes[0])};
    require_ucs(ucp_ep_query(ep, &attributes), "ucp_ep_query");
    return std::ranges::any_of(std::span(lanes).first(attributes.transports.num_entries),
                               [&](const auto& lane) { return lane.transport_name == transport; });
}

ucs_status_t Worker::close(ucp_ep_h ep, bool force)
{
    ucp_request_param_t params{};
    params.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
    params.flags = force ? UCP_EP_CLOSE_FLAG_FORCE : 0;
    return wait(ucp_ep_close_nbx(ep, &params));
}

ucs_status_t Worker::failure_of(ucp_ep_h ep) const
{
    const auto found = failures_.find(ep);
    return found == failures_.end() ? UCS_OK : found->second;
}

void Worker::progress() const
{
    if (ucp_worker_progress(worker_) == 0) {
        std::this_thread::yield(); // The simulated GPU needs a core too.
    }
}

ucs_status_t Worker::wait(ucs_status_ptr_t request) const
{
    if (!UCS_PTR_IS_PTR(request)) {
        return UCS_PTR_STATUS(request);
    }
    const auto deadline = std::chrono::steady_clock::now() + request_limit;
    ucs_status_t status = UCS_INPROGRESS;
    while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS) {
        if (std::chrono::steady_clock::now() > deadline) {
            throw std::runtime_error("a request hangs");
        }
        if (!options_.sleeps) {
            progress();
        } else if (ucp_worker_progress(worker_) == 0 &&
                   ucp_request_check_status(request) == UCS_INPROGRESS &&
                   ucp_worker_arm(worker_) == UCS_OK) {
            pollfd event{-1, POLLIN, 0};
            require_ucs(ucp_worker_get_efd(worker_, &event.fd), "ucp_worker_get_efd");
            poll(&event, 1, std::chrono::milliseconds(request_limit).count());
        }
    }
    ucp_request_free(request);
    return status;
}

ucs_status_t Worker::flush() const
{
    return wait(ucp_worker_flush_nbx(worker_, &plain));
}

ucs_status_t Worker::flush(ucp_ep_h ep) const
{
    return wait(ucp_ep_flush_nbx(ep, &plain));
}

Node::Node(const Rank& own_rank, const NodeOptions& options)
    : rank(own_rank), context(options), worker(context, options), addresses_(rank.size()),
      eps_(rank.size())
{
    for (int other = 0; other < rank.size(); ++other) {
        if (other != rank.index()) {
            rank.send_bytes(other, worker.address());
        }
    }
    for (int other = 0; other < rank.size(); ++other) {
        if (other != rank.index()) {
            addresses_[other] = rank.receive_bytes(other);
            eps_[other] = worker.connect(addresses_[other]);
        }
    }
    // Later a rank may stop progressing, so the wire-up is finished now.
    barrier();
    require_ucs(worker.flush(), "connecting");
    barrier();
}

Node::~Node()
{
    if (std::uncaught_exceptions() == 0 && !testing::Test::HasFailure()) {
        barrier();
    }
}

void Node::barrier() const
{
    rank.barrier([this] { worker.progress(); });
}

ucs_status_t Node::send(CUdeviceptr from, size_t size, int to) const
{
    return worker.wait(
        ucp_tag_send_nbx(ep(or_other(rank, to)), as_pointer(from), size, rank.index(), &plain));
}

ucs_status_t Node::receive(CUdeviceptr to, size_t size, int from) const
{
    return worker.wait(ucp_tag_recv_nbx(worker.get(), as_pointer(to), size, or_other(rank, from),
                                        UINT64_MAX, &plain));
}

void PackedKey::send(const Rank& rank, int to) const
{
    rank.send(to, address);
    rank.send(to, size);
    rank.send_bytes(to, bytes);
}

PackedKey PackedKey::receive(const Rank& rank, int from)
{
    return {rank.receive<CUdeviceptr>(from), rank.receive<size_t>(from), rank.receive_bytes(from)};
}

std::span<uint8_t> PackedKey::own_part()
{
    if (bytes.at(first_key_size) != packed_key_size) {
        throw std::runtime_error("the packed key does not begin with ipcx's");
    }
    return std::span(bytes).subspan(first_key_size + 1, packed_key_size);
}

Exposed::Exposed(const UcpContext& context, CUdeviceptr address, size_t size,
                 ucs_memory_type_t type)
    : context_(context.get()), address_(address), size_(size)
{
    ucp_mem_map_params_t params{};
    // The number for an unknown type differs between the releases of UCX.
    params.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                        (type != UCS_MEMORY_TYPE_UNKNOWN ? UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE : 0);
    params.memory_type = type;
    params.address = as_pointer(address);
    params.length = size;
    require_ucs(ucp_mem_map(context_, &params, &handle_), "ucp_mem_map");
}

Exposed::~Exposed()
{
    ucp_mem_unmap(context_, handle_);
}

PackedKey Exposed::key() const
{
    void* packed = nullptr;
    size_t size = 0;
    require_ucs(ucp_rkey_pack(context_, handle_, &packed, &size), "ucp_rkey_pack");
    PackedKey key{
        address_, size_, {static_cast<uint8_t*>(packed), static_cast<uint8_t*>(packed) + size}};
    ucp_rkey_buffer_release(packed);
    return key;
}

PackedKey Node::expose(CUdeviceptr address, size_t size) const
{
    return exposed_.emplace_back(std::make_unique<Exposed>(context, address, size))->key();
}

void Node::withdraw_offers() const
{
    exposed_.clear();
}

void offer(const Node& node, CUdeviceptr address, size_t size, int to)
{
    const PackedKey key = node.expose(address, size);
    key.send(node.rank, or_other(node.rank, to));
}

PackedKey map_in_advance(ucp_ep_h ep, PackedKey key)
{
    FallbackReason why_not{};
    const bool is_ipcxs = key.bytes.size() > first_key_size + packed_key_size &&
                          key.bytes[first_key_size] == packed_key_size;
    const auto own = is_ipcxs ? read_key(key.own_part().data(), why_not) : std::nullopt;
    if (own && own->handle_type == HandleType::vmm) {
        ucp_rkey_h unpacked = nullptr;
        void* pointer = nullptr;
        require_ucs(ucp_ep_rkey_unpack(ep, key.bytes.data(), &unpacked), "ucp_ep_rkey_unpack");
        ucp_rkey_ptr(unpacked, key.address, &pointer); // It fails where nothing can be mapped.
        ucp_rkey_destroy(unpacked);
    }
    return key;
}

Remote mapped_remote(const Node& node)
{
    return {node.worker, node.ep(),
            map_in_advance(node.ep(), PackedKey::receive(node.rank, node.rank.other()))};
}

Remote::Remote(const Worker& worker, ucp_ep_h ep, const PackedKey& key)
    : worker_(worker), ep_(ep), address_(key.address), size_(key.size)
{
    require_ucs(ucp_ep_rkey_unpack(ep, key.bytes.data(), &key_), "ucp_ep_rkey_unpack");
}

Remote::Remote(const Node& node, int from)
    : Remote(node.worker, node.ep(or_other(node.rank, from)),
             PackedKey::receive(node.rank, or_other(node.rank, from)))
{
}

Remote::~Remote()
{
    ucp_rkey_destroy(key_);
}

ucs_status_ptr_t Remote::post_put(CUdeviceptr from, size_t size, size_t offset) const
{
    return ucp_put_nbx(ep_, as_pointer(from), size, address_ + offset, key_, &plain);
}

ucs_status_ptr_t Remote::post_get(CUdeviceptr to, size_t size, size_t offset) const
{
    return ucp_get_nbx(ep_, as_pointer(to), size, address_ + offset, key_, &plain);
}

void Remote::put_and_forget(CUdeviceptr from, size_t size, size_t offset) const
{
    forget(post_put(from, size, offset));
}

void Remote::get_and_forget(CUdeviceptr to, size_t size, size_t offset) const
{
    forget(post_get(to, size, offset));
}

ucs_status_t Remote::put(CUdeviceptr from, size_t size, size_t offset) const
{
    const ucs_status_t status = worker_.wait(post_put(from, size, offset));
    return status != UCS_OK ? status : worker_.flush(ep_);
}

ucs_status_t Remote::get(CUdeviceptr to, size_t size, size_t offset) const
{
    return worker_.wait(post_get(to, size, offset));
}

} // namespace ipcx::test

// Replaces UCX's function throughout the test program. UCX makes an id from a heap address, the
// thread's id and the clock. Forked ranks that are each pid 1 have the first two in common, so they
// would sometimes get equal ids. cuda_copy would then take the peer's memory for its own process's.
extern "C" uint64_t ucs_generate_uuid(uint64_t /*seed*/)
{
    std::random_device source;
    return std::uniform_int_distribution<uint64_t>()(source);
}
