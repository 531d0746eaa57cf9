#!/usr/bin/env bash
# ipcx_bench runs its cases of VMM memory, pools, new allocations and frees on both transports.
# shellcheck source=test/apps/support/script-test.sh
source "$(dirname "$0")/support/script-test.sh"
# shellcheck source=test/apps/support/bench.sh
source "$(dirname "$0")/support/bench.sh"

expect_status 0 bench memory,lifetime,tensors --filter 'put 256 MiB, window 2, chunked' \
    --filter 'tag 256 MiB, window 2, pool' --filter 'free 64 KiB' --filter unshared \
    --filter 'freed 256 MiB, vmm' --filter 'tensors of 8 MiB' --filter grows \
    --csv-file "$scratch/results.csv"
expect_text 'return of freed'
expect_text 'a buffer that grows'
expect_no_ucx_complaint
expect_timings_only_on_a_gpu "$scratch/results.csv"
