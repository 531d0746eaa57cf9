#!/usr/bin/env bash
# ipcx_info reports a broken machine or a bad argument, and neither crashes nor hangs.
# shellcheck source=test/apps/support/script-test.sh
source "$(dirname "$0")/support/script-test.sh"

info=$IPCX_BUILD_DIR/src/tools/ipcx_info
[[ -x $info ]] || skip "built without CLI11 or nlohmann_json"
skip_if_sanitized "the UCX that ipcx_info opens"
[[ $IPCX_DRIVER == simcuda ]] || skip "needs simcuda"

# reports STATUS TEXT [NAME=VALUE...] COMMAND...
reports() {
    expect_status "$1" env PATH="$scratch/bin" "${@:3}"
    expect_text "$2"
}

reports 0 'Exit status' "$info" --help
reports 0 'ipcx_info 0.' "$info" --version
reports 2 --help "$info" --fastest
reports 2 --timeout "$info" --timeout 0
reports 2 'sees GPUs 0 to 0' "$info" --devices 0,1
reports 2 'there is no libucp' "$info" --ucx "$scratch"

mkdir "$scratch"/{bin,broken}
touch "$scratch"/broken/lib{cuda.so.1,ucp.so.0}
reports 1 'no usable UCX' "$info" --ucx "$scratch/broken"
rm "$scratch/broken/libucp.so.0"
reports 1 'no CUDA driver' LD_PRELOAD= LD_LIBRARY_PATH="$scratch/broken:$IPCX_TEST_UCX_LIBDIR" \
    "$info"
reports 1 CUDA_ERROR_NO_DEVICE SIMCUDA_DEVICES=0 "$info"
reports 0 'unsupported: this GPU has no memory pools' SIMCUDA_POOLS=none "$info"
reports 0 'to one on GPU 1' SIMCUDA_DEVICES=2 "$info" --devices 0,1
reports 1 'no peer access' SIMCUDA_DEVICES=2 SIMCUDA_PEERS=0/1 "$info" --devices 0,1
reports 1 'the driver would not import it' \
    SIMCUDA_FAULTS=cuMemImportFromShareableHandle:CUDA_ERROR_INVALID_VALUE "$info"
reports 1 'failed: cuMemCreate failed' SIMCUDA_FAULTS=cuMemCreate:CUDA_ERROR_OUT_OF_MEMORY "$info"
reports 0 'the copy kernel cannot be loaded on GPU 0' \
    SIMCUDA_FAULTS=cuModuleLoadData:CUDA_ERROR_UNSUPPORTED_PTX_VERSION "$info"
reports 1 'gave no answer within 1 s' SIMCUDA_LATENCY_US=5000000 "$info" --timeout 1

command -v python3 >/dev/null || exit 0
expect_status 1 env PATH="$scratch/bin" UCX_MODULES=$'^ipcx,"\\\xff' "$info" --json
python3 - "$output" <<'END' || fail "a setting did not stay text"
import json, sys
assert '^ipcx,"\\' in json.load(open(sys.argv[1]))["plugin"]["problem"]["cause"]
END
expect_status 0 env PATH="$scratch/bin" "$info" --json
python3 - "$output" <<'END' || fail "the JSON has other paths"
import json, sys
paths = [transfer["path"] for transfer in json.load(open(sys.argv[1]))["transfers"]]
assert paths == ["direct"] * 3 + ["proxy", "staged", "direct", "proxy", "direct", "direct"]
END
