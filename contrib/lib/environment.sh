# shellcheck shell=bash
# The environment in which programs meet the built plugin. A bundle carries this file too.

# shellcheck source=contrib/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

has_gpu() {
    if have nvidia-smi; then
        [[ $(timeout 20 nvidia-smi -L 2>/dev/null) == GPU* ]]
    else
        [[ -e /dev/nvidiactl || -e /dev/dxg ]]
    fi
}

# Exports IPCX_DRIVER: gpu or simcuda. A user who sets it chooses.
choose_driver() {
    case ${IPCX_DRIVER:-auto} in
    gpu | simcuda) ;;
    auto) if has_gpu; then IPCX_DRIVER=gpu; else IPCX_DRIVER=simcuda; fi ;;
    *) die "IPCX_DRIVER must be gpu, simcuda or auto, not '$IPCX_DRIVER'" ;;
    esac
    export IPCX_DRIVER
}

# Without Mellanox hardware Open MPI uses UCX only when asked to. What a user has set stays.
ask_open_mpi_for_ucx() {
    export OMPI_MCA_pml=${OMPI_MCA_pml:-ucx}
    export OMPI_MCA_pml_ucx_tls=${OMPI_MCA_pml_ucx_tls:-any}
    export OMPI_MCA_pml_ucx_devices=${OMPI_MCA_pml_ucx_devices:-any}
    export OMPI_CC=${OMPI_CC:-${CC:-cc}} OMPI_CXX=${OMPI_CXX:-${CXX:-c++}}
    # Conda's build turns its CUDA support off. A build without any refuses to start with it on.
    if grep -qs '^opal_cuda_support *= *0' "${mpi_bindir%/bin}/etc/openmpi-mca-params.conf"; then
        export OMPI_MCA_opal_cuda_support=${OMPI_MCA_opal_cuda_support:-1}
    fi
}

# enter_environment FOLDER: a build folder or a bundle; its paths.sh says where the parts are.
enter_environment() {
    local ucx_bindir ucx_libdir mpi_bindir mpi_libdir='' cuda_libdir sanitizer runtime
    # shellcheck source=buildlib/paths.sh.in
    source "$1/paths.sh"
    export IPCX_SOURCE_DIR IPCX_BUILD_DIR IPCX_TEST_SANITIZER=$sanitizer
    export IPCX_TEST_UCX_LIBDIR=$ucx_libdir IPCX_TEST_SIMCUDA_DIR=$IPCX_BUILD_DIR/test/simcuda/lib
    if [[ $IPCX_BUILD_DIR == *[:\;]* ]]; then
        die "a search path cannot hold a folder with a colon or semicolon in its name: $IPCX_BUILD_DIR"
    fi

    prepend UCX_PLUGIN_PATH "$IPCX_BUILD_DIR/lib/ucx"
    prepend PATH "$mpi_bindir"
    prepend PATH "$ucx_bindir"
    prepend PATH "$IPCX_BUILD_DIR/src/tools"
    prepend PKG_CONFIG_PATH "${mpi_bindir:+${mpi_bindir%/bin}/lib/pkgconfig}"
    prepend PKG_CONFIG_PATH "$ucx_libdir/pkgconfig"
    ask_open_mpi_for_ucx

    prepend LD_LIBRARY_PATH "$mpi_libdir"
    choose_driver
    if [[ $IPCX_DRIVER == gpu ]]; then
        prepend LD_LIBRARY_PATH "$cuda_libdir"
        prepend LD_LIBRARY_PATH "$ucx_libdir"
        return
    fi
    prepend LD_LIBRARY_PATH "$ucx_libdir"
    prepend LD_LIBRARY_PATH "$IPCX_TEST_SIMCUDA_DIR"
    # UCX's own run path prefers a real runtime in its prefix to the library path.
    for runtime in "$IPCX_TEST_SIMCUDA_DIR"/libcudart.so.??; do
        if [[ -e $ucx_libdir/${runtime##*/} ]]; then
            prepend LD_PRELOAD "$runtime"
        fi
    done
}

# Tests and the demo stay on the loopback interface, and may run as root or on few cores.
enter_test_environment() {
    enter_environment "$1"
    export UCX_NET_DEVICES=lo OMPI_MCA_btl=self
    # UCX's patches of mmap and its kin run in threads that ThreadSanitizer has already torn down.
    if [[ $IPCX_TEST_SANITIZER == thread ]]; then export UCX_MEM_MMAP_HOOK_MODE=none; fi
    export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
}
