# shellcheck shell=bash
# What the tests of buildlib/check-wheel share. Each gets a virtual environment that has the wheel.

# shellcheck source=test/apps/support/script-test.sh
source "$(dirname "${BASH_SOURCE[0]}")/../apps/support/script-test.sh"
# shellcheck source=test/apps/support/installed.sh
source "$(dirname "${BASH_SOURCE[0]}")/../apps/support/installed.sh"

venv=$1
site=$(echo "$venv"/lib/python3.*/site-packages)
module_dir=$site/ucx_ipcx/lib/ucx

# Of the build only the driver stays: not its module, tools, UCX or Open MPI.
forget_settings
unset LD_PRELOAD
PATH=$venv/bin:$PATH
if [[ $IPCX_DRIVER == simcuda ]]; then
    LD_LIBRARY_PATH=$IPCX_TEST_SIMCUDA_DIR
else
    LD_LIBRARY_PATH=${LD_LIBRARY_PATH//"$IPCX_TEST_UCX_LIBDIR:"/}
fi

# tool NAME ARGUMENT...
tool() { PATH=/nonexistent "$venv/bin/$1" "${@:2}"; }

# In NIXL 1.4 the built-in's destructor calls the driver too late, also without ipcx.
drop_builtins_complaint() { sed -i '/cuDevicePrimaryCtxGetState.*error code 4$/d' "$output"; }

# expect_tools_to_use FOLDER: the UCX there, with the wheel's module.
expect_tools_to_use() {
    expect_status 0 tool ipcx_info --json
    expect_text "\"$(realpath "$1")/libucp"
    expect_text "\"$(realpath "$module_dir")/libuct_ipcx.so.0"

    expect_status 0 tool ipcx_bench --op put,get --size 300001 --repeats 1 --sample-ms 1 \
        --env UCX_CUDA_IPCX_STATS=y
    expect_text 'built-in'
    drop_builtins_complaint
    expect_direct_path $((2 * 300001)) legacy
    echo "ipcx_info and ipcx_bench work"
}
