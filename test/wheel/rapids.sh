#!/usr/bin/env bash
# With the wheel installed and nothing set, UCXX moves frames through cuda_ipcx, though its UCX loads
# no plugins. So does NIXL in the same process, which has another UCX.
# shellcheck source=test/wheel/support.sh
source "$(dirname "$0")/support.sh"

apps=$IPCX_SOURCE_DIR/test/apps
if [[ $IPCX_DRIVER == simcuda ]]; then
    # UCXX would choose this value by NVML calls that simcuda lacks.
    export UCX_CUDA_COPY_MAX_REG_RATIO=1.0
fi

# run_counting COMMAND...
run_counting() {
    UCX_CUDA_IPCX_STATS=y expect_status 0 timeout 120 "$@"
    # UCXX sets this variable too late, also without ipcx.
    sed -i -e '/unused environment variable: UCX_MEMTYPE_CACHE (/d' -e '/to suppress this warning/d' \
        "$output"
}

run_counting python "$apps/ucxx_frames.py" --frames 20 --size 100000 --repeats 1
expect_direct_path $((2 * 20 * 100000)) legacy
echo "UCXX: ipcx moved $(bytes_moved_by_ipcx "$output") bytes"

UCX_CUDA_IPCX_ENABLE=n run_counting python "$apps/ucxx_frames.py" --frames 2 --repeats 1
expect_no_text 'ipcx['
expect_no_ucx_complaint

# A module that cannot be loaded costs only ipcx.
expect_status 0 python -c '
import ucx_ipcx.preload
ucx_ipcx.preload.MODULE += ".missing"
import libucx'
expect_text 'libucx goes without ipcx'

# With a preloaded module, one file has to serve both.
for case in ucxx nixl "nixl LD_PRELOAD=$module_dir/libuct_ipcx.so.0"; do
    read -ra words <<<"$case"
    run_counting env "${words[@]:1}" python "$apps/two_ucxs.py" "${words[0]}"
    expect_direct_path $((3 * 3 << 20)) legacy # UCXX's frames.
    expect_direct_path $((3 * 5 << 20)) vmm    # NIXL's tensors, and one more frame.
    [[ $(grep -c '^ipcx\[[0-9]*\] batches ' "$output") == 4 ]] || fail "not two instances in each"
done
echo "two UCXs in one process both use ipcx"

expect_tools_to_use "$site/nixl_cu13.libs"
expect_status 0 tool ipcx_info
expect_text 'With the UCX of NIXL, ipcx works.'
expect_text 'With the UCX of UCXX and other users of libucx, ipcx works.'
# Only NIXL's UCX obeys this, since the other has ipcx preloaded.
UCX_MODULES=^ipcx expect_status 1 tool ipcx_info --json
python -c '
import json, sys
report = json.load(open(sys.argv[1]))
other, = report["other_ucxs"]
assert not report["plugin"]["active"] and other["plugin"]["active"], report
assert other["ucx"]["version"] == "1.21.0" and not other["ucx"]["warnings"], other' "$output"
