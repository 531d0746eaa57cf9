#!/usr/bin/env bash
# With a libucx before 1.21, a program makes a worker whatever list of transports it sets.
# shellcheck source=test/wheel/support.sh
source "$(dirname "$0")/support.sh"

# open_worker LIST: prints the context's transports.
open_worker() {
    expect_status 0 python -c '
import ctypes, sys, libucx
from ctypes import byref, c_uint64, c_void_p
ucp, config, context, worker = libucx.load_library()[-1], c_void_p(), c_void_p(), c_void_p()
tag_messages = (c_uint64 * 32)(1, 1)
assert ucp.ucp_config_read(None, None, byref(config)) == 0
assert ucp.ucp_config_modify(config, b"TLS", sys.argv[1].encode()) == 0
assert ucp.ucp_init_version(1, 20, tag_messages, config, byref(context)) == 0
assert ucp.ucp_worker_create(context, (c_uint64 * 64)(), byref(worker)) == 0
ucp.ucp_context_print_info(context, c_void_p.in_dll(ctypes.CDLL(None), "stdout"))
ucp.ucp_worker_destroy(worker)
ucp.ucp_cleanup(context)' "$1"
    expect_no_ucx_complaint
}

for list in all tcp,cuda_copy,cuda_ipc '^cuda_ipc'; do
    open_worker "$list"
    expect_text cuda_ipcx/cuda
done
for list in '^cuda' '^cuda_ipcx' tcp tcp,cuda_copy; do
    open_worker "$list"
    expect_no_text cuda_ipcx/cuda
done
