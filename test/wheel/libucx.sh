#!/usr/bin/env bash
# The UCX of the libucx wheel loads ipcx once, and the tools use that UCX.
# shellcheck source=test/wheel/support.sh
source "$(dirname "$0")/support.sh"

expect_status 0 python -c '
import ctypes, libucx
libucx.load_library()
components, count = ctypes.c_void_p(), ctypes.c_uint()
ctypes.CDLL("libuct.so.0").uct_query_components(ctypes.byref(components), ctypes.byref(count))
print(*{line.split()[-1] for line in open("/proc/self/maps") if "libuct_ipcx" in line})'
[[ $(<"$output") == "$(realpath "$module_dir")/libuct_ipcx.so" ]] || fail "not just our module"

expect_tools_to_use "$site/libucx/lib"
