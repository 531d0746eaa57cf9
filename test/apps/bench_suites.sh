#!/usr/bin/env bash
# ipcx_bench runs every pattern on both transports, and times nothing on simcuda.
# shellcheck source=test/apps/support/script-test.sh
source "$(dirname "$0")/support/script-test.sh"

[[ -x $IPCX_BUILD_DIR/src/tools/ipcx_bench ]] || skip "built without CLI11"
skip_if_sanitized ipcx_bench

expect_status 0 ipcx_bench core,memory,lifetime,shared,peak,floors,tensors,offload --repeats 1 \
    --sample-ms 1 --filter 'scattered, into pinned' --filter 'tensors of 8 MiB' --filter grows \
    --filter "worker's" --filter 'tag 4 KiB' --filter 'get 8 KiB' --filter scatter-gather \
    --filter 'put 256 MiB, window 2, chunked' --filter 'tag 256 MiB, window 2, pool' \
    --filter 'free 64 KiB' --filter unshared --filter 'freed 256 MiB, vmm' \
    --filter 'ping-pong 8 B' --filter 'put 1 MiB, lone' --filter 'rows of 16 KiB' \
    --filter 'put 64 KiB, lone, peer' --csv-file "$scratch/results.csv"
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

expect_status 0 ipcx_bench proxy,links --repeats 1 --sample-ms 1 --filter quiet --filter endpoints \
    --filter 'put and free' --filter 'get 32 KiB'
expect_text 'the batch call'
[[ $IPCX_DRIVER == simcuda ]] || expect_text 'what decoding loses for each GB'
expect_no_ucx_complaint

expect_status 0 ipcx_bench messages --repeats 1 --sample-ms 1 --filter corners
expect_text 'get on'
expect_text 'get off'
expect_no_ucx_complaint

expect_status 0 ipcx_bench programs --repeats 1 --sample-ms 1 --filter 'first use' \
    --filter answer --filter fenced --filter host-vmm --filter p99 --filter kernel \
    --filter 'get 32 KiB, 200'
expect_text 'ipcx, no thread'
expect_no_ucx_complaint
if [[ $IPCX_DRIVER == simcuda ]]; then
    expect_text 'simcuda has no VMM that is located on the host'
    # On a GPU this many processes would crowd out the other tests.
    expect_status 0 ipcx_bench programs --filter '24 ranks'
    expect_text 'all-to-all 4 MiB, 4 ranks'
fi
