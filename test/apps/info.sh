#!/usr/bin/env bash
# ipcx_info tells direct from staged, and names the cure for each setting that keeps ipcx out.
# shellcheck source=test/apps/support/script-test.sh
source "$(dirname "$0")/support/script-test.sh"

[[ -x $IPCX_BUILD_DIR/src/tools/ipcx_info ]] || skip "built without CLI11 or nlohmann_json"
skip_if_sanitized "the UCX that ipcx_info opens"

expect_row() { grep -qE "^$1 +$2" "$output" || fail "the row '$1' does not say '$2'"; }

info=$IPCX_BUILD_DIR/src/tools/ipcx_info
without_mpi=(env PATH=/nonexistent)

expect_status 0 "${without_mpi[@]}" "$info"
expect_row cudaMalloc direct
expect_row 'VMM \(cuMemCreate\)' direct
expect_row 'exportable pool' direct
expect_row 'default pool' proxy
expect_row 'put from host' direct
expect_row 'put to host' proxy
expect_row 'eager, 256 bytes' direct
expect_row 'within one process' direct
expect_row managed 'staged: it is managed memory'
expect_text 'Use cudaMalloc'
(($(wc -l <"$output") <= 24)) || fail "more than one screen"

# explains TEXT NAME=VALUE...
explains() {
    expect_status 1 "${without_mpi[@]}" "${@:2}" "$info"
    expect_text "$1"
}

explains "export UCX_PLUGIN_PATH=" UCX_PLUGIN_PATH=
explains 'UCX_MODULES=^ipcx keeps it out' UCX_MODULES=^ipcx
explains 'UCX_CUDA_IPCX_ENABLE turns it off' UCX_CUDA_IPCX_ENABLE=n
explains 'UCX_TLS=^cuda_ipc turns it off' UCX_TLS=^cuda_ipc
explains 'Add cuda to UCX_TLS' UCX_TLS=sm,cuda_copy
explains "Invalid value for STRICT: ''" UCX_CUDA_IPCX_STRICT= UCX_CUDA_IPCX_REPLACE_BUILTIN=y
explains 'Check nvidia-smi and CUDA_VISIBLE_DEVICES' CUDA_VISIBLE_DEVICES=
explains 'UCX did not offer the buffer' UCX_RNDV_THRESH=inf

# warns TEXT NAME=VALUE
warns() {
    expect_status 0 "${without_mpi[@]}" "$2" "$info"
    expect_text "$1"
    expect_no_text 'ipcx works'
}

warns 'cannot open the control channel' UCX_CUDA_IPCX_DIR="$scratch/missing"
warns UCX_CUDA_IPCX_STRIKT UCX_CUDA_IPCX_STRIKT=y

expect_status 0 "${without_mpi[@]}" UCX_TLS=sm,cuda "$info"
expect_text 'ipcx works'
expect_status 0 "${without_mpi[@]}" UCX_TLS=sm,cuda UCX_CUDA_IPCX_REPLACE_BUILTIN=y "$info"
expect_text 'gives up multi-node NVLink'

if command -v ompi_info >/dev/null; then
    expect_status 3 env OMPI_MCA_pml=ob1 "$info"
    expect_text 'export OMPI_MCA_pml=ucx'
    expect_status 3 env OMPI_MCA_pml=^cm OMPI_MCA_pml_ucx_devices=absent "$info"
    expect_text OMPI_MCA_pml_ucx_devices=any
fi
