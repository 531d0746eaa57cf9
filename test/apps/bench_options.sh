#!/usr/bin/env bash
# ipcx_bench's command line, which needs no driver.
# shellcheck source=test/apps/support/script-test.sh
source "$(dirname "$0")/support/script-test.sh"

[[ -x $IPCX_BUILD_DIR/src/tools/ipcx_bench ]] || skip "built without CLI11"

expect_status 0 readelf --dynamic "$IPCX_BUILD_DIR/src/tools/ipcx_bench"
expect_no_text libcuda
expect_status 0 ipcx_bench --help
expect_text 'Exit status'
expect_status 0 ipcx_bench --version
expect_text 'ipcx_bench 0.'

expect_status 0 ipcx_bench --list --window 010,09 --source-offset 010
expect_text 'window 10, offsets 10/0'
expect_text 'window 9,'

expect_status 0 ipcx_bench --list --op get --size 100,4k,64KB,2mib,1G --window 2
for size in '100 B' '4 KiB' '64 KiB' '2 MiB' '1 GiB'; do
    expect_text "custom: get $size, window 2"
done
expect_status 0 ipcx_bench --list all --filter ping-pong
expect_text 'shared: ping-pong 8 B'
expect_no_text put

# refuses TEXT ARGUMENT...
refuses() {
    expect_status 2 ipcx_bench "${@:2}"
    expect_text "$1"
}

refuses "'4q' is not a size" --size 4q
refuses 'is not a size' --size 99999999999999999999
refuses 'is not a size' --size 99999999999G
refuses 'at least 1 byte' --size 0
refuses 'may take 64 GiB' --size 1G --window 100
refuses 'managed buffer' --memory managed --size 1G
refuses 'not one of: put, get, tag' --op copy
refuses 'needs put or get' --pattern scatter --op tag
refuses 'not one of the suites: core' fastest
refuses 'no case matches' --filter fastest
refuses NAME=VALUE --env UCX_TLS
refuses 'given twice' --variant A=1 --variant A=1
refuses --ranks --ranks 1
refuses --ranks --ranks 33
refuses 'needs tag' --pattern alltoall --op put
refuses 'needs put or get' --pattern fenced --op tag
refuses 'needs 2 ranks' --pattern answered --ranks 3
refuses 'has no answer' --answer-memory device
refuses 'has no target memory' --pattern halo --target-memory vmm
refuses 'managed buffer' --target-memory managed --size 1G
refuses 'not one of: spin' --polling nap
refuses 'neither sleep nor' --polling thread --window 2
refuses 'a kernel before each' --kernel-us 30 --window 2
refuses 'a percentile needs' --p99 --first-use
refuses 'no first use' --first-use --regions 1
refuses 'what decoding loses' --first-use --busy decode
refuses 'cannot write' --csv-file "$scratch/no/such/folder"
