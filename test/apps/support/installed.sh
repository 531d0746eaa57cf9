# shellcheck shell=bash disable=SC2154
# For tests of an installed plugin. Needs script-test.sh and perftest.sh.

# Leaves UCX and Open MPI nothing of this build's, nor of the user's, but the driver.
forget_settings() {
    unset UCX_PLUGIN_PATH UCX_CONFIG_DIR "${!OMPI_MCA_pml@}" OMPI_MCA_opal_cuda_support
    export HOME=$scratch/home
    mkdir -p "$HOME"
    cd "$HOME" || exit
}

expect_perftest_through_ipcx() {
    local size=262144 count=20
    UCX_CUDA_IPCX_STATS=y run_perftest "$output" -t ucp_put_bw -m cuda -s "$size" -n "$count" \
        -w 2 || fail "ucx_perftest failed"
    expect_direct_path $((size * count)) legacy
}
