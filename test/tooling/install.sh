#!/usr/bin/env bash
# "make install" is all that it takes, with the installed examples where UCX or Open MPI needs a
# setting. "make uninstall" leaves nothing.
# shellcheck source=test/apps/support/script-test.sh
source "$(dirname "$0")/../apps/support/script-test.sh"
# shellcheck source=test/apps/support/perftest.sh
source "$(dirname "$0")/../apps/support/perftest.sh"
# shellcheck source=test/apps/support/installed.sh
source "$(dirname "$0")/../apps/support/installed.sh"

skip_if_sanitized ucx_perftest
command -v make >/dev/null || skip "no make"
[[ ! -e $IPCX_TEST_UCX_LIBDIR/ucx/libuct_ipcx.so.0 ]] || skip "this UCX has an ipcx installed"

# make_in PREFIX TARGET...: nothing is rebuilt, since other tests are using the build. That is why
# the two halves of "install" are named: it would start another make, which forgets -o.
make_in() {
    expect_status 0 env -u MAKEFLAGS make -C "$IPCX_BUILD_DIR" -o Makefile \
        -o lib/ucx/libuct_ipcx.so.0 -o src/tools/ipcx_info -o src/tools/ipcx_bench "${@:2}" \
        prefix="$1" libdir="$1/lib" bindir="$1/bin" docdir="$1/share/doc/ipcx"
}

expect_no_ipcx() {
    expect_status 0 ucx_info -d
    expect_text cuda_copy
    expect_no_text cuda_ipcx
}

forget_settings
prefix=$scratch/prefix
examples=$prefix/share/doc/ipcx/examples

echo "a prefix of its own"
make_in "$prefix" install-exec-am install-data-am
[[ -z $(find "$prefix" -name 'libcuda*') ]] || fail "simcuda was installed"
expect_no_ipcx
UCX_PLUGIN_PATH=$prefix/lib/ucx expect_perftest_through_ipcx
cp "$examples/ucx.conf" "$HOME/"
expect_perftest_through_ipcx

program=$IPCX_BUILD_DIR/test/apps/mpi_exchange
if [[ -x $program ]] && command -v mpirun >/dev/null; then
    echo "a plain mpirun"
    mkdir "$HOME/.openmpi"
    cp "$examples/openmpi-mca-params.conf" "$HOME/.openmpi/mca-params.conf"
    if [[ $(ompi_info --parsable --all) != *built_with_cuda_support:value:true* ]]; then
        sed -i /^opal_cuda_support/d "$HOME/.openmpi/mca-params.conf"
    fi
    expect_status 0 run_mpi 2 "$program"
    expect_direct_path "$(payload)" legacy
fi
[[ ! -x $prefix/bin/ipcx_info ]] || expect_status 0 "$prefix/bin/ipcx_info"
rm "$HOME/ucx.conf"
make_in "$prefix" uninstall
[[ -z $(find "$prefix" ! -type d) ]] || fail "left behind: $(find "$prefix" ! -type d)"

echo "UCX's prefix"
ucx=$scratch/ucx
mkdir -p "$ucx"/{bin,lib/ucx}
cp "$(command -v ucx_info)" "$(command -v ucx_perftest)" "$ucx/bin/"
cp -L "$IPCX_TEST_UCX_LIBDIR"/libuc[mpst].so.0 "$ucx/lib/"
cp -L "$IPCX_TEST_UCX_LIBDIR"/ucx/*_cuda.so.0 "$ucx/lib/ucx/"
PATH=$ucx/bin:$PATH LD_LIBRARY_PATH=$ucx/lib:$LD_LIBRARY_PATH
make_in "$ucx" install-exec-am install-data-am
expect_perftest_through_ipcx
make_in "$ucx" uninstall
expect_no_ipcx
