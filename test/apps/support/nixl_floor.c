// nixl_kv.py preloads this to find a request's floors. With SKIP_UCP a get or put ends where NIXL
// calls UCP, and with SKIP_TRANSPORT where UCP calls ipcx. It uses no header of UCX, since NIXL's
// wheel has none.

#define _GNU_SOURCE

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if defined(SKIP_UCP)

// No request means that the operation is complete.
void* ucp_get_nbx(void)
{
    return NULL;
}

void* ucp_put_nbx(void)
{
    return NULL;
}

#elif defined(SKIP_TRANSPORT)

// Places in uct_iface_ops_t, with which every interface begins.
enum { ep_put_zcopy = 2, ep_get_zcopy = 5 };

typedef int OpenInterface(void* md, void* worker, const void* params, const void* config,
                          void*** iface);

static int complete_at_once(void)
{
    return 0;
}

int uct_iface_open(void* md, void* worker, const void* params, const void* config, void*** iface)
{
    // Python loads UCX privately, where RTLD_NEXT does not look.
    Dl_info place;
    void* const caller = dladdr(__builtin_return_address(0), &place)
                             ? dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD)
                             : NULL;
    OpenInterface* const real = caller ? (OpenInterface*)dlsym(caller, "uct_iface_open") : NULL;
    if (!real || real == uct_iface_open) {
        fputs("nixl_floor: cannot find UCX's uct_iface_open\n", stderr);
        abort();
    }
    dlclose(caller);

    const int status = real(md, worker, params, config, iface);
    if (status == 0 && dladdr((*iface)[ep_get_zcopy], &place) &&
        strstr(place.dli_fname, "libuct_ipcx")) {
        (*iface)[ep_put_zcopy] = (void*)complete_at_once;
        (*iface)[ep_get_zcopy] = (void*)complete_at_once;
    }
    return status;
}

#else
#error "define SKIP_UCP or SKIP_TRANSPORT"
#endif
