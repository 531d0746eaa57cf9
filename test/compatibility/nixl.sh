#!/usr/bin/env bash
# Usage: nixl.sh FOLDER preload|untouched
#
# A KV cache of 100,000 blocks arrives whole, through cuda_ipcx if that knows the wheel's UCX.
# shellcheck source=test/compatibility/support.sh
source "$(dirname "$0")/support.sh"

expect_verdict
expect_layout
expect_writes
if grep -q '^import torch' "$package/nixl_cu13/_api.py"; then
    echo "NIXL: not run; this release needs PyTorch"
    exit
fi

export PYTHONPATH=$package UCX_CUDA_IPCX_STATS=y
client=(python3 "$IPCX_SOURCE_DIR/test/apps/nixl_kv.py" --check --threads 0 --only read
    --block-size 512 --repeats 1)
if [[ $way == untouched ]]; then
    expect_status 0 with_module "${client[@]}" --blocks 1000
    expect_text 'all bytes right'
    expect_no_text 'ipcx['
    exit
fi
UCX_CUDA_IPCX_REPLACE_BUILTIN=y expect_status 0 with_module "${client[@]}" --blocks 1000
expect_direct_path "$(payload)" legacy

expect_status 0 with_module "${client[@]}"
expect_text 'all bytes right in 100000 blocks'
# The built-in's destructor calls the driver too late, also without ipcx.
sed -i '/cuDevicePrimaryCtxGetState.*error code 4$/d' "$output"
expect_direct_path "$(payload)" legacy
echo "NIXL: $(counter_sum "$output" legacy_transfers) blocks in" \
    "$(counter_sum "$output" batches) batches"

expect_status 0 with_module python3 "$IPCX_SOURCE_DIR/test/apps/nixl_offload.py" --blocks 40 --repeats 1
# Two requests each way, for three pairs of memory within the process and for one with a proxy.
(($(counter_sum "$output" own_transfers) >= 12 && $(counter_sum "$output" proxy_bytes) == 4 * 40 * 32768)) ||
    fail "an offload has not gone through cuda_ipcx"
