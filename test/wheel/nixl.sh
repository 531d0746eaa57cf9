#!/usr/bin/env bash
# With the wheel installed and nothing set, NIXL moves a KV cache through cuda_ipcx.
# shellcheck source=test/wheel/support.sh
source "$(dirname "$0")/support.sh"

client=("$IPCX_SOURCE_DIR/test/apps/nixl_kv.py" --check)

# expect_kv_through_ipcx DESCRIPTION COMMAND...
expect_kv_through_ipcx() {
    UCX_CUDA_IPCX_STATS=y expect_status 0 timeout 120 "${@:2}"
    drop_builtins_complaint
    local kind sent
    for kind in legacy vmm; do
        sent=$(awk -v kind="$kind" '$1 == "payload" && $3 == kind { sum += $2 }
                                    END { printf "%.0f\n", sum }' "$output")
        ((sent > 0)) || fail "the client sent no $kind memory"
        expect_direct_path "$sent" "$kind"
    done
    echo "$1: ipcx moved $(bytes_moved_by_ipcx "$output") bytes"
}

# expect_one_module FOLDER: an agent's process has the copy in that folder, and no other.
expect_one_module() {
    expect_status 0 python -c '
from nixl_cu13 import nixl_agent
agent = nixl_agent("one")
print("modules", *{line.split()[-1] for line in open("/proc/self/maps") if "libuct_ipcx" in line})'
    grep -qxF "modules $(realpath "$1")/libuct_ipcx.so.0.0.0" "$output" || fail "other modules"
}

expect_kv_through_ipcx 'nothing set' python "${client[@]}"
client+=(--threads 4 --cases few)
# The children run the Python that the environment was made from, which has no ucx_ipcx.pth.
expect_kv_through_ipcx 'in children' env PYTHONPATH="$site" python -c \
    'import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:]))' \
    "$(realpath "$venv/bin/python")" "${client[@]}"
expect_kv_through_ipcx 'with UCX_TLS' env UCX_TLS=cuda_ipc,cuda_copy,tcp python "${client[@]}"

expect_status 0 timeout 120 python "$IPCX_SOURCE_DIR/test/apps/nixl_weights.py" --tensors 30 \
    --bytes 25000000 --repeats 2
expect_text right

expect_one_module "$module_dir"
cp -r "$module_dir" "$scratch/other"
UCX_PLUGIN_PATH=$scratch/other expect_one_module "$scratch/other"
expect_kv_through_ipcx 'beside a preloaded copy' \
    env LD_PRELOAD="$scratch/other/libuct_ipcx.so.0" python "${client[@]}"

expect_tools_to_use "$site/nixl_cu13.libs"
