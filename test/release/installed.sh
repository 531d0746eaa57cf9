#!/usr/bin/env bash
# Usage: installed.sh PREFIX UCX_PREFIX
#
# For buildlib/check-release: the ipcx in PREFIX, and no other, carries ucx_perftest's data.
# shellcheck source=test/apps/support/script-test.sh
source "$(dirname "$0")/../apps/support/script-test.sh"
# shellcheck source=test/apps/support/perftest.sh
source "$(dirname "$0")/../apps/support/perftest.sh"
# shellcheck source=test/apps/support/installed.sh
source "$(dirname "$0")/../apps/support/installed.sh"

prefix=$1 ucx=$2
forget_settings
PATH=$ucx/bin:$PATH LD_LIBRARY_PATH=${LD_LIBRARY_PATH//"$IPCX_TEST_UCX_LIBDIR"/"$ucx/lib"}
[[ $prefix == "$ucx" ]] || cp "$prefix/share/doc/ipcx/examples/ucx.conf" "$HOME/"

expect_perftest_through_ipcx
[[ -x $prefix/bin/ipcx_info ]] || exit 0
expect_status 0 env PATH="$ucx/bin" "$prefix/bin/ipcx_info" --json
expect_text "\"path\": \"$prefix/lib/ucx/libuct_ipcx.so.0\""
