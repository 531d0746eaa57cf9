#!/usr/bin/env bash
# The module needs nothing but the C library, exports only its ways in and is never unloaded.
# shellcheck source=test/apps/support/script-test.sh
source "$(dirname "$0")/../apps/support/script-test.sh"

module=$IPCX_BUILD_DIR/lib/ucx/libuct_ipcx.so.0

[[ $module.0.0 -ef $module ]] || fail "the UCX in NIXL's wheel would not find it"

expect_status 0 nm --dynamic --defined-only "$module"
[[ $(awk '{ print $NF }' "$output" | xargs) == "ipcx_join ipcx_process_wide_v1 ucs_module_global_init uct_query_components" ]] ||
    fail "other exports"

expect_status 0 readelf --dynamic "$module"
expect_text NODELETE
expect_no_text PATH
expect_no_text TEXTREL
allowed='lib(c|m|dl|rt|pthread)\.so|ld-linux'
[[ -z $IPCX_TEST_SANITIZER ]] || allowed+='|lib(asan|ubsan|tsan|stdc\+\+|gcc_s)\.so'
if grep NEEDED "$output" | grep -Ev "\[($allowed)"; then
    fail "it needs other libraries"
fi

expect_status 0 nm --dynamic --undefined-only "$module"
if grep -E ' (uc[mpst]_|cu[A-Z]|cuda[A-Z]|nvml)' "$output"; then
    fail "it binds to UCX or CUDA when it is loaded"
fi
[[ -n $IPCX_TEST_SANITIZER ]] || expect_no_text GLIBCXX
