#!/usr/bin/env bash
# ipcx_bench runs the cases that use UCP as MPI and NIXL do, on both transports.
# shellcheck source=test/apps/support/script-test.sh
source "$(dirname "$0")/support/script-test.sh"
# shellcheck source=test/apps/support/bench.sh
source "$(dirname "$0")/support/bench.sh"

expect_status 0 bench messages --filter corners
expect_text 'get on'
expect_text 'get off'
expect_no_ucx_complaint

expect_status 0 bench programs --filter 'first use' --filter answer --filter fenced \
    --filter host-vmm --filter p99 --filter kernel --filter 'get 32 KiB, 200'
expect_text 'ipcx, no thread'
expect_no_ucx_complaint
if [[ $IPCX_DRIVER == simcuda ]]; then
    expect_text 'simcuda has no VMM that is located on the host'
    # On a GPU this many processes would crowd out the other tests.
    expect_status 0 ipcx_bench programs --filter '24 ranks'
    expect_text 'all-to-all 4 MiB, 4 ranks'
fi
