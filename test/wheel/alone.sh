#!/usr/bin/env bash
# What the wheel does to a Python that has no UCX, and its tools with the system's UCX or none.
# shellcheck source=test/wheel/support.sh
source "$(dirname "$0")/support.sh"

# expect_plugin_path VALUE SETTING...
expect_plugin_path() {
    expect_status 0 env "${@:2}" python -c 'import os; print(os.getenv("UCX_PLUGIN_PATH"))'
    [[ $(tail -n 1 "$output") == "$1" ]] || fail "UCX_PLUGIN_PATH is not $1 with ${*:2}"
}

expect_plugin_path "$module_dir"
expect_plugin_path "$module_dir" UCX_PLUGIN_PATH=
expect_plugin_path "/a:/b:$module_dir" UCX_PLUGIN_PATH=/a:/b
expect_plugin_path "$module_dir:/a" "UCX_PLUGIN_PATH=$module_dir:/a"
expect_plugin_path "$module_dir-old:$module_dir" "UCX_PLUGIN_PATH=$module_dir-old"
expect_plugin_path None "LD_PRELOAD=$module_dir/libuct_ipcx.so.0"

# Starting costs no library, and no import beyond those that Python needs for any .pth file.
echo '# empty' >"$scratch/empty.pth"
expect_status 0 python -S -c '
import os, site, sys
site.addpackage(sys.argv[2], "empty.pth", set())
before = set(sys.modules)
site.addpackage(sys.argv[1], "ucx_ipcx.pth", set())
assert set(sys.modules) == before
assert len(set(sys.meta_path)) == len(sys.meta_path)  # Some tools hash the finders.
assert "libuct" not in open("/proc/self/maps").read()' "$site" "$scratch"
expect_status 0 python -c 'import ucx_ipcx; print(ucx_ipcx.MODULE_DIR)'
expect_text "$module_dir"

expect_status 0 readelf --dynamic "$site"/ucx_ipcx/bin/* "$module_dir"/*
expect_no_text PATH

for name in ipcx_info ipcx_bench; do
    expect_status 0 tool "$name" --version
    expect_text "$(sed -n 's/^Version: //p' "$site"/ucx_ipcx-*.dist-info/METADATA)"
    if ! python -c 'import ctypes; ctypes.CDLL("libucp.so.0")' 2>/dev/null; then
        expect_status 2 tool "$name"
        expect_text "$name: no UCX was found"
    fi
done

expect_status 0 tool ipcx_info --ucx "$IPCX_TEST_UCX_LIBDIR"
LD_LIBRARY_PATH+=:$IPCX_TEST_UCX_LIBDIR
expect_tools_to_use "$IPCX_TEST_UCX_LIBDIR"
