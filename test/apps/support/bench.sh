# shellcheck shell=bash
# A test that runs ipcx_bench's cases sources this file after script-test.sh.
#
# Most cases start new CUDA processes for each contender, which is slow on a GPU that other tests
# share. The cases are therefore divided among several tests, so that none exceeds its time limit.

[[ -x $IPCX_BUILD_DIR/src/tools/ipcx_bench ]] || skip "built without CLI11"
skip_if_sanitized ipcx_bench

# bench ARGUMENT...: takes one short sample of each case.
bench() { ipcx_bench --repeats 1 --sample-ms 1 "$@"; }

# expect_timings_only_on_a_gpu CSV_FILE: leaves that file's text in $output.
expect_timings_only_on_a_gpu() {
    local timed=',s,[0-9]'
    cp "$1" "${output:?}"
    if [[ $IPCX_DRIVER == simcuda ]]; then
        ! grep -qE "$timed" "$output" || fail "simcuda's timings are reported"
        expect_no_text ',met,'
    else
        grep -qE "$timed" "$output" || fail "nothing was timed"
    fi
}
