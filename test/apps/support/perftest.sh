# shellcheck shell=bash
# Runs ucx_perftest's two sides on the loopback interface. The demo uses this too.

perftest_time_limit=60

is_listening() { grep -qsE ":$(printf %04X "$1") [0-9A-F:]+ 0A " /proc/net/tcp /proc/net/tcp6; }

# run_perftest OUTPUT ARGUMENT...: the client's output goes to OUTPUT, the server's after it.
run_perftest() {
    local output=$1 port server status=0 limited=(timeout --foreground "$perftest_time_limit")
    shift
    # Below the range that the kernel gives to outgoing connections.
    while port=$((20000 + RANDOM % 12000)) && is_listening "$port"; do :; done
    "${limited[@]}" ucx_perftest -p "$port" "$@" >"$output.server" 2>&1 &
    server=$!
    while kill -0 "$server" 2>/dev/null && ! is_listening "$port"; do
        sleep 0.02
    done
    "${limited[@]}" ucx_perftest 127.0.0.1 -p "$port" "$@" >"$output" 2>&1 || status=$?
    if ((status != 0)); then
        kill "$server" 2>/dev/null || true
    fi
    wait "$server" || status=$?
    cat "$output.server" >>"$output"
    return "$status"
}

# time_perftest OUTPUT TEST SIZE COUNT: prints the microseconds for each message of GPU memory.
time_perftest() {
    run_perftest "$1" -t "$2" -m cuda -s "$3" -n "$4" -w $(($4 / 10)) -O 32 || return
    awk '$1 == "Final:" { print $5 }' "$1"
}
