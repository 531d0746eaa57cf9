#!/usr/bin/env bash
# ipcx_bench runs its cases of host memory and of the proxy on both transports.
# shellcheck source=test/apps/support/script-test.sh
source "$(dirname "$0")/support/script-test.sh"
# shellcheck source=test/apps/support/bench.sh
source "$(dirname "$0")/support/bench.sh"

expect_status 0 bench offload --filter 'scattered, into pinned' --filter 'get 8 KiB' \
    --csv-file "$scratch/results.csv"
expect_text 'into pinned, one process'
expect_no_ucx_complaint
expect_timings_only_on_a_gpu "$scratch/results.csv"

expect_status 0 bench proxy,links --filter quiet --filter endpoints --filter 'put and free' \
    --filter 'get 32 KiB'
expect_text 'the batch call'
[[ $IPCX_DRIVER == simcuda ]] || expect_text 'what decoding loses for each GB'
expect_no_ucx_complaint
