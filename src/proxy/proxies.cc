#include "proxy/proxies.h"

#include "proxy/requester.h"
#include "proxy/server.h"

namespace ipcx::proxy {
namespace {

void log_giving_up() noexcept
{
    IPCX_LOG(diag, "cannot copy for a peer: %s", current_error().what());
}

} // namespace

std::shared_ptr<copy::Proxy> Proxies::make()
{
    return std::make_shared<Requester>(process_, threads_, slots_);
}

void Proxies::serve(const std::shared_ptr<channel::Connection>& requester,
                    std::vector<Descriptor> descriptors) noexcept
{
    try {
        const auto link = std::make_shared<Link>(process_, threads_, requester, descriptors);
        threads_.start("ipcx-serve", [this, link] {
            try {
                Server(process_, threads_, gate_, *link).run();
            } catch (...) {
                log_giving_up();
            }
        });
    } catch (...) {
        log_giving_up();
    }
}

void Proxies::stop(Time deadline) noexcept
{
    process_.importer.cache().stop_importing();
    threads_.stop(deadline);
    slots_.free_idle(Duration::zero());
}

} // namespace ipcx::proxy
