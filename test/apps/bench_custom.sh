#!/usr/bin/env bash
# ipcx_bench's custom cases, and what it says when a contender cannot run.
# shellcheck source=test/apps/support/script-test.sh
source "$(dirname "$0")/support/script-test.sh"
# shellcheck source=test/apps/support/bench.sh
source "$(dirname "$0")/support/bench.sh"

expect_status 0 bench --op put,get,tag --size 300001 --window 1,3 --ranks 3 --threads 2 \
    --source-offset 1 --target-offset 6 --against none --env UCX_CUDA_IPCX_STATS=y
expect_text '6 ok'
expect_direct_path $((3 * 2 * 3 * 4 * 300001)) legacy

expect_status 0 bench --op put,tag --size 64k --polling sleep,thread --target-memory vmm --against none
expect_text 'tag 64 KiB, lone, into vmm, sleeping'
expect_text '4 ok'

# A first use has no warm-up.
expect_status 0 bench --first-use --size 300001 --against none --env UCX_CUDA_IPCX_STATS=y
(($(bytes_moved_by_ipcx "$output") == 300001)) || fail "a first use was not the only one"

# A contender that is not what it claims to be fails its own row and no other.
expect_status 1 bench --size 4k --against none --csv --variant '-"A,B"=1' --variant UCX_MODULES=^ipcx
expect_text "\"'-\"\"A,B\"\"=1\""
expect_text 'UCX did not load libuct_ipcx.so.0'
expect_text '2 ok, 1 error'

# A worker that dies gives an error row, and new workers take the next case.
: >"$output" # Or the wait below could see the last command's text.
ipcx_bench --size 1,2,3 --compute-us 300000 --repeats 1 --against none >"$output" 2>&1 &
coordinator=$!
# After the first case, since the peer of a worker that dies while they connect may fail first.
while kill -0 "$coordinator" && ! grep -q '^put 1 B' "$output"; do sleep 0.05; done
read -r first_worker _ <"/proc/$coordinator/task/$coordinator/children" || true
kill -KILL "$first_worker"
status=0
wait "$coordinator" || status=$?
((status == 1)) || fail "exit status $status after a worker's death"
# A killed process loses its sockets one by one, so its peer may report first.
grep -qE 'rank 0 died: Killed|rank 1: .*Connection reset' "$output" || fail "no cause is given"
expect_text '2 ok, 1 error'

expect_status 2 bench --devices 0,999
expect_text 'there is no GPU 999'

expect_status 2 env CUDA_VISIBLE_DEVICES=0 ipcx_bench --devices 0,1 --hide-other-gpus
expect_text 'there is no GPU 1'
if [[ $IPCX_DRIVER == simcuda ]]; then
    SIMCUDA_DEVICES=3 CUDA_VISIBLE_DEVICES=2,1 expect_status 0 bench --devices 0,1 --hide-other-gpus \
        --first-use --size 300001 --against none --env UCX_CUDA_IPCX_STATS=y
    expect_direct_path 300001 legacy
fi
