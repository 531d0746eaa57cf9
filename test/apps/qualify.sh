#!/usr/bin/env bash
# Usage: qualify.sh FOLDER [STEP...]
#
# What a release needs from a GPU besides the tests: the long checks, and every figure of
# docs/performance.md. Each step's output is added to FOLDER/qualify.log, and the sweep's rows go to
# FOLDER/sweep.csv. Run it through contrib/run, or a bundle's run. The default is all steps:
#
#   stress     the stress test, for IPCX_STRESS_SECONDS (default: 300)
#   memcheck   the copy kernel under compute-sanitizer
#   matrix     every test of ucx_perftest that the built-in passes
#   bench      ipcx_bench's suites, but for the sweep
#   sweep      every size, for contrib/plot
#   perftest   ucx_perftest over both transports
#   mpi4py     the gain with CuPy and PyTorch
#   nixl       the gain with a KV cache, its floors, offload to the host, and passing weights
#   ucxx       UCXX with RMM's memory, over both transports
#   vllm       a prefill and a decode engine of vLLM, over both transports
# shellcheck source=test/apps/support/script-test.sh
source "$(dirname "$0")/support/script-test.sh"
# shellcheck source=test/apps/support/perftest.sh
source "$(dirname "$0")/support/perftest.sh"

apps=$IPCX_SOURCE_DIR/test/apps
transport_tests=$IPCX_BUILD_DIR/test/gtest/transport_tests
export UCX_NET_DEVICES=lo OMPI_MCA_btl=self PYTHONUNBUFFERED=1
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1

need_gpu() { [[ $IPCX_DRIVER == gpu ]] || skip "this needs a real GPU"; }

need_python() { python3 -c "import $1" || skip "Python lacks $1"; }

step_stress() {
    IPCX_STRESS_SECONDS=${IPCX_STRESS_SECONDS:-300} "$transport_tests" --gtest_filter='Stress*'
}

step_memcheck() {
    need_gpu
    PATH+=:${CUDA_HOME:-/usr/local/cuda}/bin
    command -v compute-sanitizer >/dev/null || skip "no compute-sanitizer"
    # UCX and ipcx ask the driver questions whose answer is an error.
    compute-sanitizer --target-processes all --report-api-errors no --error-exitcode 1 \
        "$transport_tests" --gtest_filter='*EachEngine*kernel*:Transfer.ScatteredBlocks*'
}

step_matrix() { "$apps/perftest_matrix.sh"; }

step_bench() {
    local status=0
    ipcx_bench core,shared,peak,floors,lifetime,scale,host,unshareable --repeats 15 --sample-ms 10 ||
        status=1
    ipcx_bench programs,offload,links,proxy,messages,idle || status=1
    ipcx_bench tensors --repeats 1 --timeout 60 || status=1
    ipcx_bench memory,containers,shapes --repeats 3 --sample-ms 10 || status=1
    return "$status"
}

step_sweep() { ipcx_bench sweep --repeats 5 --sample-ms 10 --csv-file "$folder/sweep.csv"; }

# perftest_time TEST SIZE: prints the microseconds for each message.
perftest_time() {
    local count=20000
    [[ $IPCX_DRIVER == gpu ]] || count=100
    [[ $1 != *_lat ]] || count=$((count / 10))
    time_perftest "$output" "$1" "$2" "$count" || fail "ucx_perftest -t $1" >&2
}

step_perftest() {
    local case ipcx builtin
    for case in ucp_put_bw:4096 ucp_get:65536 tag_bw:4096 tag_lat:4096; do
        ipcx=$(UCX_CUDA_IPCX_STATS=y perftest_time "${case%:*}" "${case#*:}")
        expect_direct_path "${case#*:}" legacy
        builtin=$(UCX_MODULES=^ipcx UCX_CUDA_IPC_ENABLE_GET_ZCOPY=on \
            perftest_time "${case%:*}" "${case#*:}")
        if [[ $IPCX_DRIVER == gpu ]]; then
            echo "$case: ipcx $ipcx us, built-in $builtin us"
        else
            echo "$case: ok; simcuda gives no figure"
        fi
    done
}

step_mpi4py() {
    need_gpu
    need_mpi
    need_python 'mpi4py, cupy, torch'
    python3 "$apps/mpi4py_gain.py" cupy torch
    python3 "$apps/mpi4py_gain.py" expandable
}

# A wheel's UCX would load the build's libnl beside its own, and crash at exit.
leave_out_builds_ucx() {
    local path=$LD_LIBRARY_PATH:
    path=${path//"$IPCX_TEST_UCX_LIBDIR:"/}
    export LD_LIBRARY_PATH=${path%:}
}

# rival NAME COMMAND...: its failure is a result, and must not cost the runs that follow.
rival() {
    echo "With $1:"
    "${@:2}" || echo "No result with $1: exit status $?"
}

# over_both COMMAND...: with ipcx, and with the built-in at its best.
over_both() {
    echo "With ipcx:"
    UCX_CUDA_IPCX_STATS=y expect_status 0 "$@"
    (($(bytes_moved_by_ipcx "$output") > 0)) || fail "it has not used cuda_ipcx"
    grep -v '^ipcx\[' "$output"
    UCX_CUDA_IPCX_ENABLE=n UCX_CUDA_IPC_ENABLE_GET_ZCOPY=on rival "the built-in" "$@"
}

pass_weights() {
    over_both python3 "$apps/nixl_weights.py" "$@"
    rival "PyTorch's own CUDA IPC" python3 "$apps/nixl_weights.py" --torch "$@"
}

step_nixl() {
    need_gpu
    leave_out_builds_ucx
    need_python 'nixl_cu13, torch'
    env -u UCX_PLUGIN_PATH python3 "$apps/nixl_kv.py" --floors \
        --compare "$IPCX_BUILD_DIR/lib/ucx/libuct_ipcx.so.0"
    UCX_CUDA_IPCX_STATS=y expect_status 0 python3 "$apps/nixl_offload.py"
    (($(counter_sum "$output" own_transfers) > 0)) || fail "NIXL has not used cuda_ipcx"
    grep -v '^ipcx\[' "$output"
    UCX_CUDA_IPCX_ENABLE=n UCX_RMA_PPLN_ENABLE=y UCX_CUDA_IPC_ENABLE_SAME_PROCESS=y \
        UCX_CUDA_IPC_ENABLE_GET_ZCOPY=on python3 "$apps/nixl_offload.py" --repeats 3
    python3 "$apps/nixl_offload.py" --no-progress-thread
    python3 "$apps/nixl_decode.py"
    pass_weights
    pass_weights --tensors 448 --bytes $((90 << 20))
}

step_ucxx() {
    need_gpu
    leave_out_builds_ucx
    need_python 'ucxx, rmm'
    local frames=(env "LD_PRELOAD=$IPCX_BUILD_DIR/lib/ucx/libuct_ipcx.so.0" python3 "$apps/ucxx_frames.py")
    over_both "${frames[@]}" --memory rmm-pool
    over_both "${frames[@]}" --memory rmm-async --frames 10 --size $((1 << 20))
    over_both "${frames[@]}" --memory rmm-async --frames 10 --size $((15 << 20))
    over_both "${frames[@]}" --memory rmm-async --size $((2 << 20)) --multi
}

step_vllm() {
    need_gpu
    leave_out_builds_ucx
    need_python 'vllm, nixl' # vLLM does not look for nixl_cu13.
    over_both python3 "$apps/vllm_pd.py" --restart
    over_both python3 "$apps/vllm_pd.py" --sleep --lengths 512 --repeats 1
}

steps=(stress memcheck matrix bench sweep perftest mpi4py nixl ucxx vllm)
[[ $# -gt 0 && $1 != -* ]] || fail "name a folder, and perhaps some of: ${steps[*]}"
folder=$1
shift
(($# > 0)) || set -- "${steps[@]}"
for name in "$@"; do
    declare -F "step_$name" >/dev/null || fail "'$name' is not one of: ${steps[*]}"
done
mkdir -p "$folder"

failures=0
for name in "$@"; do
    start=$SECONDS
    echo "==== $name, on $IPCX_DRIVER" >>"$folder/qualify.log"
    # Not with "||", which would turn "set -e" off within the step too.
    set +e
    (set -e && "step_$name") </dev/null >>"$folder/qualify.log" 2>&1
    status=$?
    set -e
    case $status in
    0) verdict=passed ;;
    77) verdict="skipped: $(tail -n 1 "$folder/qualify.log")" ;;
    *) verdict=FAILED failures=$((failures + 1)) ;;
    esac
    echo "$name, $((SECONDS - start)) s on $IPCX_DRIVER: $verdict" | tee -a "$folder/qualify.log"
done
((failures == 0))
