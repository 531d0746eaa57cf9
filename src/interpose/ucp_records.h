// Reads and corrects what UCP has recorded about a transport. UCP passes pointers into those
// records when it opens and queries an iface, and ipcx uses such a pointer only after checking that
// it does point into one.
#pragma once

#include "compat/ucx.h"

namespace ipcx::interpose {

// Whether UCP is opening the iface, and not some other user of UCT.
bool is_by_ucp(const uct_iface_params_t& params);

// Returns the system device of the iface that UCP is opening, or UCS_SYS_DEVICE_ID_UNKNOWN.
ucs_sys_device_t system_device_in(const uct_iface_params_t& params);

// For an iface of ipcx's that UCP is opening under the name cuda_ipc (see uct/offer.h), renames
// UCP's record to cuda_ipcx. Peers match transports by name, and a peer may have opened ipcx under
// the name cuda_ipcx.
void take_own_name_back(const uct_iface_params_t& params);

// UCP's copy of an iface's attributes. UCP queries an iface once, before it opens the worker's
// other transports, so an answer that depends on those has to be corrected in this copy.
class KeptAttributes {
public:
    // `opened` is where UCT stores the iface's handle for UCP. It is null for other users of UCT.
    explicit KeptAttributes(const uct_iface_h* opened) : opened_(opened) {}

    // To be called with the result of each query. UCP stores its copy right after the iface's
    // handle, so the call has found that copy if `attributes` lies there.
    void note_query(uct_iface_attr_t& attributes);

    [[nodiscard]] bool is_found() const { return kept_ != nullptr; }

    // Must not be called unless the copy has been found.
    void correct_bandwidth(uct_ppn_bandwidth_t bandwidth) { kept_->bandwidth = bandwidth; }

private:
    const uct_iface_h* const opened_;
    uct_iface_attr_t* kept_ = nullptr;
};

// Moves ipcx's component, which has been registered, to the front of UCT's list. The first
// component to detect a buffer's memory type decides it, so ipcx has to come before UCX's CUDA
// components.
void put_component_first(layout::Component& component);

} // namespace ipcx::interpose
