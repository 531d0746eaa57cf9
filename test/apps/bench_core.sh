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

cp "$scratch/results.csv" "$output"
timed=',s,[0-9]'
if [[ $IPCX_DRIVER == simcuda ]]; then
    ! grep -qE "$timed" "$output" || fail "simcuda's timings are reported"
    expect_no_text ',met,'
    expect_text "simcuda cannot run the benchmark's kernels"
else
    grep -qE "$timed" "$output" || fail "nothing was timed"
fi
