#!/usr/bin/env bash
# A stock UCX lists the transport and its settings, and without a driver or a GPU hears nothing of it.
# shellcheck source=test/apps/support/script-test.sh
source "$(dirname "$0")/support/script-test.sh"

skip_if_sanitized ucx_info

expect_status 0 ucx_info -d
expect_text 'Transport: cuda_ipcx'
# Without the cache, a UCX with assertions aborts at the first long message from host memory.
expect_text 'memory types: host (access,reg,cache)'

# UCP aborts unless a message's key fits one segment.
UCX_NET_DEVICES=lo UCX_TCP_TX_SEG_SIZE=256 expect_status 0 ucx_info -e -u te -P intra

# The manual has a row for each setting, with its default, and none for anything else.
expect_status 0 ucx_info -f
expect_text 'Take the place of UCX'
manual=$IPCX_SOURCE_DIR/docs/settings.md
if [[ -e $manual ]]; then
    grep '^UCX_CUDA_IPCX_' "$output" | grep -Ev '_(ALLOC|FAILURE|MAX_NUM_EPS)=' | sort >"$scratch/listed"
    # shellcheck disable=SC2016 # The backquotes are Markdown's.
    sed -nE 's/^\| `(UCX_CUDA_IPCX_[A-Z_]+)` \| (`([^`]*)` )?\|.*/\1=\3/p' "$manual" | sort >"$scratch/documented"
    [[ -s $scratch/listed ]] || fail "no settings are listed"
    diff "$scratch/listed" "$scratch/documented" || fail "docs/settings.md differs from ucx_info -f"
fi

expect_silence() {
    expect_status 0 env "$@" UCX_CUDA_IPCX_STRICT=y UCX_LOG_LEVEL=info ucx_info -d -e -u t
    expect_text 'UCP endpoint'
    expect_no_text 'Transport: cuda_ipcx'
    expect_no_text 'cuda_ipcx:'
    expect_no_ucx_complaint
}

mkdir "$scratch/lib"
# These are found first, and cannot be loaded.
touch "$scratch"/lib/{libcuda,libnvidia-ml}.so.1
expect_silence LD_LIBRARY_PATH="$scratch/lib:$LD_LIBRARY_PATH" LD_PRELOAD=
expect_silence CUDA_VISIBLE_DEVICES=

# Without the CUDA module of UCX.
expect_silence UCX_MODULES=ipcx UCX_CUDA_IPCX_ENABLE=n
expect_status 0 env UCX_MODULES=ipcx ucx_info -d -e -u t
[[ $(grep -c 'cuda_ipcx: staying out: UCX has not loaded its CUDA module' "$output") == 1 ]] ||
    fail "it does not say once why it stays out"
