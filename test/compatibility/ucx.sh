#!/usr/bin/env bash
# Usage: ucx.sh FOLDER plugin|preload|untouched
#
# The module works in that UCX, or says that it stays out and changes nothing there.
# shellcheck source=test/compatibility/support.sh
source "$(dirname "$0")/support.sh"
# shellcheck source=test/apps/support/perftest.sh
source "$(dirname "$0")/../apps/support/perftest.sh"

PATH=$libdir/../bin:$PATH
[[ -x $libdir/../bin/ucx_perftest ]] || fail "the package has no ucx_perftest"

expect_verdict
if [[ $way == untouched ]]; then
    expect_status 0 with_module ucx_info -d
    expect_text 'Transport: self'
    notice='cuda_ipcx: staying out of this UCX'
    (($(grep -c "$notice" "$output") == 1)) || fail "it does not say once that it stays out"
    diff <(ucx_info -d 2>&1 | grep -E 'UCX|Transport:') \
        <(grep -v "$notice" "$output" | grep -E 'UCX|Transport:') ||
        fail "the module changed something"
    exit
fi

expect_layout
expect_writes
if [[ $IPCX_DRIVER == simcuda && ! -d $package/conda-meta ]]; then
    echo "ucx_perftest: not run; a wheel's has NVIDIA's runtime built in, which needs a real driver"
    exit
fi

[[ $way == plugin ]] || unset UCX_PLUGIN_PATH # Such a UCX warns of it.
# UCP's own copies between host and GPU take the first lane of an endpoint to itself.
expect_status 0 with_module env UCX_LOG_LEVEL=debug ucx_info -e -u tr
grep -q 'lane\[0\].*cuda_copy.*rma_bw#0' "$output" || fail "UCP takes ipcx for its own copies"

export UCX_CUDA_IPCX_STATS=y
size=262144 count=20
for test in ucp_put_bw ucp_get tag_bw; do
    with_module run_perftest "$output" -t "$test" -m cuda -s "$size" -n "$count" -w 2 ||
        fail "$test failed"
    expect_direct_path $((size * count)) legacy
done
echo "ucx_perftest: put, get and tag messages went directly"
