// The UCX under inspection. It is opened at run time, because it may be any release, under any
// name, or missing. It stays loaded.
#pragma once

#include <ucp/api/ucp.h>
#include <ucs/config/parser.h>
#include <ucs/vfs/base/vfs_obj.h>

#include <string>

namespace ipcx::info {

class UcpLibrary {
    void* handle_; // First, since the functions below are looked up in it.

public:
    explicit UcpLibrary(const std::string& path);

    std::string path() const;
    // Says why ipcx does not recognise this release of UCX. The text is empty if ipcx does.
    std::string why_unknown() const;
    std::string setting(const std::string& name) const;
    uint64_t counter(const std::string& name) const;
    void check(ucs_status_t status, const char* call) const;

#define IPCX_UCX_CALL(name)                                                                        \
    decltype(&::name) name = reinterpret_cast<decltype(&::name)>(find(#name))
    IPCX_UCX_CALL(ucp_cleanup);
    IPCX_UCX_CALL(ucp_context_print_info);
    IPCX_UCX_CALL(ucp_ep_create);
    IPCX_UCX_CALL(ucp_ep_flush_nbx);
    IPCX_UCX_CALL(ucp_ep_rkey_unpack);
    IPCX_UCX_CALL(ucp_get_version_string);
    IPCX_UCX_CALL(ucp_init_version);
    IPCX_UCX_CALL(ucp_mem_map);
    IPCX_UCX_CALL(ucp_mem_unmap);
    IPCX_UCX_CALL(ucp_put_nbx);
    IPCX_UCX_CALL(ucp_request_check_status);
    IPCX_UCX_CALL(ucp_request_free);
    IPCX_UCX_CALL(ucp_rkey_buffer_release);
    IPCX_UCX_CALL(ucp_rkey_destroy);
    IPCX_UCX_CALL(ucp_rkey_pack);
    IPCX_UCX_CALL(ucp_tag_recv_nbx);
    IPCX_UCX_CALL(ucp_tag_send_nbx);
    IPCX_UCX_CALL(ucp_worker_create);
    IPCX_UCX_CALL(ucp_worker_destroy);
    IPCX_UCX_CALL(ucp_worker_get_address);
    IPCX_UCX_CALL(ucp_worker_progress);
    IPCX_UCX_CALL(ucp_worker_release_address);
    IPCX_UCX_CALL(ucs_config_parser_print_all_opts);
    IPCX_UCX_CALL(ucs_status_string);
    IPCX_UCX_CALL(ucs_string_buffer_init_fixed);
    IPCX_UCX_CALL(ucs_vfs_path_read_file);
#undef IPCX_UCX_CALL

private:
    void* find(const char* name) const;
};

// For UCX's functions that print to a stream.
class TextStream {
public:
    TextStream();
    TextStream(const TextStream&) = delete;
    TextStream& operator=(const TextStream&) = delete;
    ~TextStream();

    FILE* file() const { return file_; }
    std::string text() const;

private:
    char* buffer_ = nullptr;
    size_t size_ = 0;
    FILE* file_;
};

} // namespace ipcx::info
