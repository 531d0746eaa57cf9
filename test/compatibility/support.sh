# shellcheck shell=bash
# What the tests of buildlib/check-compatibility share. Each gets the folder of a package, and how
# the module meets its UCX: plugin, preload, or untouched for a release that ipcx does not know.

# shellcheck source=test/apps/support/script-test.sh
source "$(dirname "${BASH_SOURCE[0]}")/../apps/support/script-test.sh"
# shellcheck source=contrib/lib/test-runner.sh
source "$IPCX_SOURCE_DIR/contrib/lib/test-runner.sh"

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

# A wheel may have UCX's libraries under other names. This gives them their usual ones in $scratch,
# and prints their paths.
link_libraries() {
    local name path
    for name in libucp libuct libucs libucm; do
        path=$(find "$libdir" -maxdepth 1 -type f -name "${name}[.-]*.0" -print -quit)
        ln -sf "$path" "$scratch/$name.so.0"
        echo "$path"
    done
}

expect_layout() {
    [[ $way != untouched ]] || return 0
    link_libraries >/dev/null
    expect_status 0 env IPCX_TEST_UCX_LIBDIR="$scratch" "$IPCX_BUILD_DIR/test/gtest/unit_tests" \
        --gtest_filter='Layout.*'
    expect_no_text 'Running 0 tests'
    echo "layout: $(grep -E '^\[ +(PASSED|SKIPPED) +\] [0-9]' "$output" | xargs)"
}

# Runs the tests that the table of writes in docs/process.md names, with the package's UCX.
expect_writes() (
    [[ $way != untouched ]] || return 0
    local program=test/gtest/transport_tests row tests=()
    while read -r row; do
        [[ $row == *.* ]] || fail "a row of the table in docs/process.md names no test"
        read -ra row <<<"${row//[\`,]/}"
        tests+=("${row[@]/#/$program }")
    done < <(awk -F '|' '$2 ~ /\.cc`/ { print $6 }' "$IPCX_SOURCE_DIR/docs/process.md")
    mapfile -t tests < <(printf '%s\n' "${tests[@]}" | sort -u)

    # UCX finds its modules by the path under which it was loaded, so that must be the real one.
    prepend LD_PRELOAD "$(link_libraries | paste -sd :)"
    prepend LD_LIBRARY_PATH "$scratch"
    [[ $way == plugin ]] || unset UCX_PLUGIN_PATH # Such a UCX warns of it.
    expect_status 0 ldd "$IPCX_BUILD_DIR/$program"
    ! grep '/libuc[ptsm][.-]' "$output" | grep -vF "$libdir/" || fail "the tests get another UCX"

    parse_test_options --time-limit 120
    with_module run_and_summarize "${tests[@]}"
)
