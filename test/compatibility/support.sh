# shellcheck shell=bash
# What the tests of buildlib/check-compatibility share. Each gets the folder of a package, and how
# the module meets its UCX: plugin, preload, or untouched for a release that ipcx does not know.

# shellcheck source=test/apps/support/script-test.sh
source "$(dirname "${BASH_SOURCE[0]}")/../apps/support/script-test.sh"

package=$1 way=$2
module=$IPCX_BUILD_DIR/lib/ucx/libuct_ipcx.so.0
libdir=$(dirname "$(find "$package" -name 'libucp*.so.0*' -print -quit)")
LD_LIBRARY_PATH=${LD_LIBRARY_PATH//"$IPCX_TEST_UCX_LIBDIR"/"$libdir"}

# with_module COMMAND...
with_module() {
    if [[ $way == plugin ]]; then
        "$@"
    else
        LD_PRELOAD=$module${LD_PRELOAD:+:$LD_PRELOAD} "$@"
    fi
}

info() { PATH=/nonexistent "$IPCX_BUILD_DIR/src/tools/ipcx_info" --ucx "$libdir"; }

# ipcx_info makes a checked transfer of each kind of memory.
expect_verdict() {
    if [[ $way == untouched ]]; then
        expect_status 1 with_module info
        expect_text 'ipcx leaves this UCX untouched'
    else
        if [[ $way == preload ]]; then
            expect_status 1 info
            expect_text 'export LD_PRELOAD='
        fi
        expect_status 0 with_module info
    fi
    echo "ipcx_info: $(awk 'NR == 1 { print $1, $2 }' "$output"), $way"
}

expect_layout() {
    [[ $way != untouched ]] || return 0
    # A wheel has the library under another name.
    ln -s "$(find "$libdir" -maxdepth 1 -name 'libuct[.-]*.0' -print -quit)" "$scratch/libuct.so.0"
    expect_status 0 env IPCX_TEST_UCX_LIBDIR="$scratch" "$IPCX_BUILD_DIR/test/gtest/unit_tests" \
        --gtest_filter='Layout.*'
    expect_no_text 'Running 0 tests'
    echo "layout: $(grep -E '^\[ +(PASSED|SKIPPED) +\] [0-9]' "$output" | xargs)"
}
