#!/usr/bin/env bash
# An MPI program's device buffers arrive whole, and through cuda_ipcx.
# shellcheck source=test/apps/support/script-test.sh
source "$(dirname "$0")/support/script-test.sh"

program=$IPCX_BUILD_DIR/test/apps/mpi_exchange
[[ -x $program ]] || skip "built without MPI"
need_mpi

for ranks in 2 3; do
    expect_status 0 run_mpi "$ranks" "$program"
    expect_text "all bytes right on $ranks ranks"
    (($(payload) > 0)) || fail "the program sent nothing"
    expect_direct_path "$(payload)" legacy
done
