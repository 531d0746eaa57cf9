# shellcheck shell=bash disable=SC2034
# Where a bundle keeps its parts. The CUDA runtime and MPI are the host's.

IPCX_BUILD_DIR=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd -P)
IPCX_SOURCE_DIR=$IPCX_BUILD_DIR
ucx_bindir=$IPCX_BUILD_DIR/ucx/bin
ucx_libdir=$IPCX_BUILD_DIR/ucx/lib
mpi_bindir=
mpi_libdir=$(mpicc --showme:libdirs 2>/dev/null | tr ' ' : || true)
cuda_libdir=${CUDA_HOME:-/usr/local/cuda}/lib64
sanitizer=
