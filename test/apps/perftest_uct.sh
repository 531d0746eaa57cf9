#!/usr/bin/env bash
# ucx_perftest's UCT tests drive cuda_ipcx with no UCP in between.
# shellcheck source=test/apps/support/script-test.sh
source "$(dirname "$0")/support/script-test.sh"
# shellcheck source=test/apps/support/perftest.sh
source "$(dirname "$0")/support/perftest.sh"

skip_if_sanitized ucx_perftest
export UCX_CUDA_IPCX_STATS=y
size=4096 count=200

for test in put_bw get; do
    run_perftest "$output" -t "$test" -x cuda_ipcx -d cuda -D zcopy -m cuda -s "$size" \
        -n "$count" -w 2 || fail "$test failed"
    expect_text Final:
    expect_direct_path $((size * count)) legacy
done
