# shellcheck shell=bash
# Runs the tests of a build folder or a bundle, each in a process of its own. A test is a line
# "PATH" for a script, or "PATH Suite.Name" for a test of a GoogleTest program.

# shellcheck source=contrib/lib/environment.sh
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"

skip_status=77

# Sets job_limit, time_limit, list_only and filters.
parse_test_options() {
    job_limit=$(nproc) time_limit=300 list_only=false filters=()
    job_limit=$((job_limit > 8 ? 8 : job_limit))
    while (($# > 0)); do
        case $1 in
        -j | --jobs) job_limit=${2-} && shift ;;
        --time-limit) time_limit=${2-} && shift ;;
        --list) list_only=true ;;
        -*) die "unknown option '$1'; see --help" ;;
        *) filters+=(-e "$1") ;;
        esac
        if [[ ! $job_limit =~ ^[1-9][0-9]*$ || ! $time_limit =~ ^[1-9][0-9]*$ ]]; then
            die "--jobs and --time-limit take a positive number"
        fi
        shift
    done
}

# A program that cannot list its tests becomes a test itself, and fails with the reason.
list_program() {
    local listing
    if listing=$(timeout 60 "$IPCX_BUILD_DIR/$1" --gtest_list_tests 2>/dev/null); then
        awk -v program="$1" '/^[^ ]+\.( |$)/ { suite = $1 }
                             /^  [^ ]/ && suite { print program, suite $1 }' <<<"$listing"
    else
        echo "$1 *"
    fi
}

list_tests() {
    local path
    while read -r path; do
        case $path in
        '') ;;
        *.sh) echo "$path" ;;
        *) list_program "$path" ;;
        esac
    done <"$IPCX_BUILD_DIR/test/list"
}

needs_to_run_alone() { [[ $1 =~ \ [^.]*Alone(/[^.]*)?\. ]]; }

now_ms() { date +%s%3N; }

# is_expected_skip REASON
is_expected_skip() {
    local where why here=$IPCX_DRIVER${IPCX_TEST_SANITIZER:++$IPCX_TEST_SANITIZER}
    while read -r where why; do
        if [[ $where == [^#]* && $here =~ ^($where)$ && $1 =~ ^($why)$ ]]; then return 0; fi
    done <"$IPCX_SOURCE_DIR/test/expected-skips"
    return 1
}

# run_test TEST LOG: prints "OUTCOME MILLISECONDS TEST[: REASON]".
run_test() {
    local path=${1%% *} name=${1#* } log=$2 command status=0 start outcome=passed reason=''
    if [[ $path == *.sh ]]; then
        command=(bash "$IPCX_SOURCE_DIR/$path")
    else
        command=("$IPCX_BUILD_DIR/$path" "--gtest_filter=$name" --gtest_color=no)
    fi
    start=$(now_ms)
    timeout --kill-after=5 "$time_limit" "${command[@]}" </dev/null >"$log" 2>&1 &
    # The test has a process group of its own, which a terminal's interrupt does not reach.
    trap 'kill $! 2>/dev/null; exit 1' TERM
    wait $! 2>/dev/null || status=$?

    if [[ $path == *.sh && $status == "$skip_status" ]]; then
        outcome=skipped reason=$(tail -n 1 "$log")
    elif ((status == 124)); then
        outcome=failed reason="no end within $time_limit s"
    elif ((status != 0)); then
        outcome=failed reason="exit status $status"
    elif [[ $path == *.sh ]]; then
        :
    elif [[ $name == *DISABLED_* ]]; then
        outcome=skipped reason=disabled
    elif grep -q '^\[  SKIPPED \]' "$log"; then
        outcome=skipped reason=$(sed -n '/: Skipped$/{n;p;q}' "$log")
    elif ! grep -q '^\[  PASSED  \] [1-9]' "$log"; then
        outcome=failed reason='it exited before its end'
    fi
    if [[ $outcome == skipped ]] && ! is_expected_skip "$reason"; then
        outcome=failed reason="an unexpected skip: $reason"
    fi
    echo "$outcome $(($(now_ms) - start)) $1${reason:+: $reason}"
}

# Failures are shown at once, in case the run is cut short.
run_and_record() {
    local log=$results/$2.log
    run_test "$1" "$log" >"$results/$2.result"
    if [[ $(<"$results/$2.result") == failed* ]]; then
        printf '\nFAILED %s\n%s\n' "$(cut -d ' ' -f 3- "$results/$2.result")" "$(tail -n 150 "$log")"
    fi
}

run_all() {
    local test started=0 together=() alone=()
    for test in "$@"; do
        if needs_to_run_alone "$test"; then alone+=("$test"); else together+=("$test"); fi
    done
    for test in "${together[@]}" "${alone[@]}"; do
        if ((started >= ${#together[@]})); then wait; fi
        while (($(jobs -pr | wc -l) >= job_limit)); do
            wait -n || true
        done
        started=$((started + 1))
        if [[ -t 2 ]]; then printf '\r\033[K%d/%d %.60s' "$started" $# "${test##*[ /]}" >&2; fi
        run_and_record "$test" "$started" &
    done
    wait
    if [[ -t 2 ]]; then printf '\r\033[K' >&2; fi
}

# summarize COUNT: whatever did not report passing or skipping has failed.
summarize() {
    local all=$results/all passed skipped
    cat "$results"/*.result >"$all"
    passed=$(grep -c '^passed' "$all" || true)
    skipped=$(grep -c '^skipped' "$all" || true)
    printf '\nSlowest:\n'
    sort -k2,2nr "$all" | awk 'NR <= 5 { time = $2; $1 = $2 = ""
                                         printf "%7.1f s%s\n", time / 1000, substr($0, 2) }'
    if ((skipped > 0)); then
        printf '\nSkipped:\n'
        sed -n 's/^skipped [0-9]*/ /p' "$all" | sort
    fi
    if ((passed + skipped < $1)); then
        printf '\nFailed:\n'
        sed -n 's/^failed [0-9]*/ /p' "$all" | sort
    fi
    printf '\n%d passed, %d failed, %d skipped\n' "$passed" $(($1 - passed - skipped)) "$skipped"
    ((passed + skipped == $1))
}

stop_tests() {
    local running
    mapfile -t running < <(jobs -p)
    kill "${running[@]}" 2>/dev/null || true
    exit 130
}

# run_and_summarize TEST..., after parse_test_options and in the tests' environment.
run_and_summarize() {
    results=$(mktemp -d)
    trap 'rm -rf "$results"' EXIT
    trap stop_tests INT TERM
    echo "Running $# tests on $IPCX_DRIVER, $job_limit at a time"
    run_all "$@"
    summarize $#
}

# run_tests FOLDER, after parse_test_options.
run_tests() {
    local tests
    enter_test_environment "$1"
    # UCM otherwise spins for 50 ms at each function that it patches, a second in each process.
    if [[ $IPCX_DRIVER == simcuda ]]; then export UCX_MEM_BISTRO_GRACE_DURATION=0; fi
    ((${#filters[@]} > 0)) || filters=(-e .)
    mapfile -t tests < <(list_tests | grep -E "${filters[@]}")
    ((${#tests[@]} > 0)) || die "no test matches; --list names them all"
    if $list_only; then
        printf '%s\n' "${tests[@]}"
        return
    fi
    run_and_summarize "${tests[@]}"
}
