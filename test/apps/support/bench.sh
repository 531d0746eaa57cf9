# shellcheck shell=bash
# What a test that runs ipcx_bench's cases starts with, after script-test.sh.
#
# Most cases start new CUDA processes for each contender, which is slow on a GPU that other tests
# share. The cases are therefore divided among several tests, so that each keeps its time limit.

[[ -x $IPCX_BUILD_DIR/src/tools/ipcx_bench ]] || skip "built without CLI11"
skip_if_sanitized ipcx_bench

# bench ARGUMENT...: takes one short sample of each case.
bench() { ipcx_bench --repeats 1 --sample-ms 1 "$@"; }
