#!/usr/bin/env bash
# ipcx_bench runs its basic patterns on both transports, and times nothing on simcuda.
# shellcheck source=test/apps/support/script-test.sh
source "$(dirname "$0")/support/script-test.sh"
# shellcheck source=test/apps/support/bench.sh
source "$(dirname "$0")/support/bench.sh"

expect_status 0 bench core,peak,floors,shared --filter "worker's" --filter 'tag 4 KiB' \
    --filter 'get 8 KiB' --filter scatter-gather --filter 'put 1 MiB, lone' \
    --filter 'ping-pong 8 B' --filter 'rows of 16 KiB' --filter 'put 64 KiB, lone, peer' \
    --csv-file "$scratch/results.csv"
expect_text 'device memory after transfers'
expect_text 'one driver copy'
expect_no_ucx_complaint
expect_timings_only_on_a_gpu "$scratch/results.csv"
[[ $IPCX_DRIVER != simcuda ]] || expect_text "simcuda cannot run the benchmark's kernels"
