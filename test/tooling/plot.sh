#!/usr/bin/env bash
# contrib/plot draws a curve for each case, and refuses what it cannot draw.
# shellcheck source=test/apps/support/script-test.sh
source "$(dirname "$0")/../apps/support/script-test.sh"

for python in python3 "$IPCX_SOURCE_DIR/.deps/python/bin/python3" ''; do
    if "$python" -c 'import matplotlib' 2>/dev/null; then break; fi
done
[[ -n $python ]] || skip "no matplotlib"
plot() { "$python" "$IPCX_SOURCE_DIR/contrib/plot" "$@"; }

cat >"$scratch/made up.csv" <<'END'
suite,case,size,contender,ratio
sweep,"put 1 B, lone",1,"ipcx",1.5
sweep,"put 1 MiB, lone",1048576,"ipcx",1
sweep,"get 4 KiB, window 32",4096,"A=$1$",8
sweep,"get 1 GiB, window 32",1073741824,"A=$1$",0.9
core,"tag 4 KiB, lone",4096,"ipcx",
END
expect_status 0 plot "$scratch/made up.csv" "$scratch/plot.svg"
cp "$scratch/plot.svg" "$output"
expect_text 'put, lone'
expect_text 'get, window 32'
expect_no_text 'tag, lone'

expect_status 2 plot --suite core "$scratch/made up.csv" "$scratch/plot.svg"
expect_text 'no case has ratios'
expect_status 2 plot "$0" "$scratch/plot.svg"
expect_text 'not the output of ipcx_bench'
