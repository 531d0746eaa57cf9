#!/usr/bin/env bash
# An MPI program's device buffers arrive whole, and through cuda_ipcx, by each pattern.
# shellcheck source=test/apps/support/script-test.sh
source "$(dirname "$0")/support/script-test.sh"

program=$IPCX_BUILD_DIR/test/apps/mpi_exchange
[[ -x $program ]] || skip "built without MPI"
need_mpi
export OMPI_MCA_osc=ucx # Debian's and Ubuntu's parameters exclude it.

# An Open MPI without CUDA crashes when it copies a rank's own block.
all_to_all=alltoallv
if ompi_info --parsable --all | grep 'mpi_built_with_cuda_support:value:true' >/dev/null; then
    all_to_all=alltoall
fi

for run in {2,3}' --send-first' '3 sendrecv' "3 $all_to_all" '2 put' '2 get'; do
    read -r ranks pattern <<<"$run"
    echo "$pattern on $ranks ranks"
    expect_status 0 run_mpi "$ranks" "$program" "$pattern"
    expect_text "all bytes right on $ranks ranks"
    (($(payload) > 0)) || fail "the program sent nothing"
    expect_direct_path "$(payload)" legacy
done
