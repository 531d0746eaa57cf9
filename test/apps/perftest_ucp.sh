#!/usr/bin/env bash
# ucx_perftest's UCP tests move device memory through cuda_ipcx.
# shellcheck source=test/apps/support/script-test.sh
source "$(dirname "$0")/support/script-test.sh"
# shellcheck source=test/apps/support/perftest.sh
source "$(dirname "$0")/support/perftest.sh"

skip_if_sanitized ucx_perftest
export UCX_CUDA_IPCX_STATS=y
size=262144 count=50

for test in ucp_put_bw ucp_get tag_bw tag_lat ucp_am_bw; do
    run_perftest "$output" -t "$test" -m cuda -s "$size" -n "$count" -w 2 || fail "$test failed"
    expect_text Final:
    expect_direct_path $((size * count)) legacy
done
