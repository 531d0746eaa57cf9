# shellcheck shell=bash
# What every script test starts with. contrib/check, or "make check", provides the environment.

set -euo pipefail
: "${IPCX_BUILD_DIR:?run this through contrib/check}"

# shellcheck source=test/apps/support/counters.sh
source "$(dirname "${BASH_SOURCE[0]}")/counters.sh"

scratch=$(mktemp -d)
output=$scratch/output
trap 'rm -rf "$scratch"' EXIT

skip() {
    echo "$*"
    exit 77
}

fail() {
    if [[ -e $output ]]; then cat "$output"; fi
    echo "FAILED: $*"
    exit 1
}

# expect_status STATUS COMMAND...: leaves what it prints in $output.
expect_status() {
    local expected=$1 status=0
    shift
    "$@" >"$output" 2>&1 || status=$?
    ((status == expected)) || fail "exit status $status, not $expected, from: $*"
}

expect_text() { grep -qF -- "$1" "$output" || fail "the output lacks '$1'"; }

expect_no_text() { ! grep -qF -- "$1" "$output" || fail "the output has '$1'"; }

# ucx_perftest warns on any host with many cores.
expect_no_ucx_complaint() {
    ! grep -v 'CPU affinity is not set' "$output" | grep -E 'UCX +(WARN|ERROR|FATAL)' >/dev/null ||
        fail "UCX complained"
}

# expect_direct_path BYTES KIND: ipcx moved at least so much of that kind of memory, and left
# nothing to UCX's staging. VMM memory goes by proxy at its first use.
expect_direct_path() {
    local moved
    moved=$(counter_sum "$output" "$2_bytes" "$([[ $2 == vmm ]] && echo proxy_bytes)")
    ((moved >= $1)) || fail "ipcx moved $moved bytes of $2 memory, not $1"
    (($(bytes_moved_by_ipcx "$output") >= $1)) || fail "ipcx's engines moved less than $1 bytes"
    (($(counter_sum "$output" fallbacks) == 0)) || fail "ipcx left transfers to staging"
    expect_no_ucx_complaint
}

# A sanitizer's runtime has to come first in a process, which others' programs do not provide for.
skip_if_sanitized() {
    [[ -z $IPCX_TEST_SANITIZER ]] || skip "$1 is not built with the sanitizer"
}

need_mpi() {
    command -v mpirun >/dev/null || skip "no mpirun"
    skip_if_sanitized MPI
}

# run_mpi RANKS COMMAND...
run_mpi() {
    local ranks=$1
    shift
    UCX_CUDA_IPCX_STATS=y mpirun --oversubscribe -n "$ranks" "$@"
}

# The sum of the lines "payload BYTES", in which a client names what must have gone directly.
payload() { awk '$1 == "payload" { sum += $2 } END { printf "%.0f\n", sum }' "$output"; }

# run_python_client ALLOCATOR KIND
run_python_client() {
    local client=$IPCX_SOURCE_DIR/test/apps/mpi4py_exchange.py status=0
    need_mpi
    [[ $IPCX_DRIVER == gpu ]] || skip "Python's GPU libraries need a real GPU"
    command -v python3 >/dev/null || skip "no python3"
    python3 "$client" --probe "$1" >"$output" 2>&1 || status=$?
    ((status != 77)) || skip "$(tail -n 1 "$output")"
    ((status == 0)) || fail "the client cannot start"

    expect_status 0 run_mpi 2 python3 -m mpi4py "$client" "$1"
    expect_text 'all bytes right'
    (($(payload) > 0)) || fail "the client sent nothing"
    expect_direct_path "$(payload)" "$2"
}
