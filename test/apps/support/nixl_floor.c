// nixl_kv.py preloads this to find a request's floors. With SKIP_UCP a get or put ends where NIXL
// calls UCP. With SKIP_TRANSPORT, ipcx's place is taken by a transport that copies nothing and
// completes its transfers at the next flush. It uses no header of UCX, since NIXL's wheel has none.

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
enum { ep_put_zcopy = 2, ep_get_zcopy = 5, ep_flush = 26 };

// Values of ucs_status_t.
enum { ok = 0, in_progress = 1 };

// The beginning of uct_completion_t.
typedef struct Completion {
    void (*call)(struct Completion*);
    int count;
} Completion;

typedef int OpenInterface(void* md, void* worker, const void* params, const void* config,
                          void*** iface);

// NIXL flushes on the thread that has posted.
enum { most_waiting = 1 << 17 };
static _Thread_local Completion* waiting[most_waiting];
static _Thread_local size_t waiting_count;

static int complete_waiting(void)
{
    for (size_t i = 0; i < waiting_count; ++i) {
        if (--waiting[i]->count == 0) {
            waiting[i]->call(waiting[i]);
        }
    }
    waiting_count = 0;
    return ok;
}

static int wait_for_flush(void* endpoint, const void* iov, size_t iov_count, size_t address,
                          size_t key, Completion* completion)
{
    (void)endpoint, (void)iov, (void)iov_count, (void)address, (void)key;
    if (completion == NULL || waiting_count == most_waiting) {
        return ok;
    }
    waiting[waiting_count++] = completion;
    return in_progress;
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
        (*iface)[ep_put_zcopy] = (void*)wait_for_flush;
        (*iface)[ep_get_zcopy] = (void*)wait_for_flush;
        (*iface)[ep_flush] = (void*)complete_waiting;
    }
    return status;
}

#else
#error "define SKIP_UCP or SKIP_TRANSPORT"
#endif
