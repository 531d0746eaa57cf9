#!/usr/bin/env bash
# Usage: perftest_matrix.sh [FILTER]
#
# Every UCT and UCP test of ucx_perftest that passes with -m cuda over the built-in cuda_ipc passes
# over cuda_ipcx, also with -e, -E sleep and -M multi. FILTER is an extended regular expression for
# cases such as "tag_bw -E sleep". Run it through contrib/run, or a bundle's run.
# IPCX_TEST_TIME_LIMIT is the seconds that one run may take (default: 15).
# shellcheck source=test/apps/support/script-test.sh
source "$(dirname "$0")/support/script-test.sh"
# shellcheck source=test/apps/support/perftest.sh
source "$(dirname "$0")/support/perftest.sh"

skip_if_sanitized ucx_perftest
# Atomics on device memory crash UCX, and need no backtrace or core.
export UCX_NET_DEVICES=lo UCX_HANDLE_ERRORS=none
ulimit -c 0
perftest_time_limit=${IPCX_TEST_TIME_LIMIT:-15} size=262144 count=20

list_cases() {
    local layer test
    ucx_perftest -h 2>&1 | awk '$2 == "-" && $3 ~ /^UC[TP]$/ { print $3, $1 }' |
        while read -r layer test; do
            if [[ $layer == UCT ]]; then
                echo "$test -d cuda"
            else
                printf '%s\n' "$test" "$test -e" "$test -E sleep" "$test -M multi"
            fi
        done
}

# attempt TRANSPORT TEST [OPTION...]
attempt() {
    local options=(-t "${@:2}" -m cuda -n "$count" -w 2)
    if [[ $2 =~ add|swap ]]; then
        options+=(-s 8)
    else
        options+=(-s "$size" -D "$([[ ${3-} == -d ]] && echo zcopy || echo contig)")
    fi
    [[ ${3-} != -d ]] || options+=(-x "$1")
    run_perftest "$output" "${options[@]}" 2>/dev/null && grep -q Final: "$output"
}

# verdict TEST [OPTION...]: the built-in runs only where it decides the matter.
verdict() {
    if ! UCX_CUDA_IPCX_STATS=y attempt cuda_ipcx "$@"; then
        cp "$output" "$output.ipcx"
        # Without NVLink the built-in has get off, and UCP emulates it. Those messages wake a server
        # under -E sleep, which no real get or put does.
        if UCX_CUDA_IPCX_ENABLE=n UCX_CUDA_IPC_ENABLE_GET_ZCOPY=on attempt cuda_ipc "$@"; then
            cat "$output.ipcx" >&2
            echo "FAILED: only the built-in passes"
        else
            echo "skipped: the built-in fails too"
        fi
    elif [[ $1 =~ add|swap|stream ]]; then
        echo "passed: UCP gives this operation to neither transport"
    elif (expect_direct_path $((size * count)) legacy) >&2; then
        echo "passed: direct"
    else
        echo "FAILED: not direct, or UCX complained"
    fi
}

# Those that may wait for the time limit start first.
mapfile -t cases < <(list_cases | grep -E -- "${1-}" |
    awk '{ print !/^ucp_(put|get).*sleep/, $0 }' | sort -s -k 1,1 | cut -c 3-)
((${#cases[@]} > 0)) || fail "no case matches"
for index in "${!cases[@]}"; do
    # Each case is two processes that spin.
    ((index < ($(nproc) + 1) / 2)) || wait -n || true
    read -ra words <<<"${cases[index]}"
    output=$scratch/$index
    printf '%-24s %s\n' "${cases[index]}" "$(verdict "${words[@]}")" | tee -a "$scratch/verdicts" &
done
wait

tally() { grep -c " $1: " "$scratch/verdicts" || true; }
echo "$(tally passed) passed, $(tally FAILED) failed, $(tally skipped) skipped"
(($(tally passed) > 0 && $(tally passed) + $(tally skipped) == ${#cases[@]}))
