#!/usr/bin/env bash
# The runner behind contrib/check counts every way in which a test can end.
# shellcheck source=test/apps/support/script-test.sh
source "$(dirname "$0")/../apps/support/script-test.sh"

folder="$scratch/a bundle"
mkdir -p "$folder"/{scripts,test}
cp "$IPCX_SOURCE_DIR"/contrib/lib/{common,environment,test-runner}.sh "$folder/scripts/"
cp "$IPCX_SOURCE_DIR"/contrib/lib/bundle/{check,paths.sh} "$folder/"
printf '%s\n' test/{program,missing,pass.sh,skip.sh,hang.sh} >"$folder/test/list"
printf '%s\n' '.* no widget' 'gpu|simcuda needs a .*' >"$folder/test/expected-skips"
echo 'exit 0' >"$folder/test/pass.sh"
echo 'echo no widget; exit 77' >"$folder/test/skip.sh"
echo 'sleep 60' >"$folder/test/hang.sh"

# Speaks as a GoogleTest program does.
cat >"$folder/test/program" <<'END'
#!/usr/bin/env bash
busy=$IPCX_BUILD_DIR/busy
case ${1#--gtest_filter=} in
--gtest_list_tests)
    printf '%s\n' Kinds/MemoryAlone. '  Counts/0  # GetParam() = 1' Some. '  '{Passes,Skips,Fails,Exits}
    exit ;;
Kinds/MemoryAlone.Counts/0) sleep 0.1 && [[ ! -e $busy ]] || exit 1 ;;
Some.Passes) touch "$busy" && sleep 0.3 && rm "$busy" ;;
Some.Skips) printf '%s\n' 'a.cc:1: Skipped' 'needs a gadget' '[  SKIPPED ] Some.Skips' ;;
Some.Fails) echo 'two is not three' && exit 1 ;;
Some.Exits) exit 0 ;;
esac
echo '[  PASSED  ] 1 test.'
END
chmod +x "$folder/test/program"

expect_status 0 "$folder/check" --jobs 8 program.*Pass Alone pass.sh '[Ss]kip'
expect_text '3 passed, 0 failed, 2 skipped'
expect_text 'test/skip.sh: no widget'
expect_text 'Some.Skips: needs a gadget'

printf '%s\n' '# .*' '' 'elsewhere no widget' '.* needs a' >"$folder/test/expected-skips"
expect_status 1 "$folder/check" '[Ss]kip'
expect_text '0 passed, 2 failed, 0 skipped'
expect_text 'test/skip.sh: an unexpected skip: no widget'

expect_status 1 "$folder/check" --time-limit 1 Fails Exits missing hang
expect_text '0 passed, 4 failed, 0 skipped'
expect_text 'two is not three'
expect_text 'hang.sh: no end within 1 s'

expect_status 2 "$folder/check" nothing-has-this-name
expect_status 2 "$folder/check" --jobs
