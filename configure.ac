AC_PREREQ([2.69])
AC_INIT([ipcx], [0.3.0])
AC_CONFIG_SRCDIR([src/copy/kernel/copy.cu])
AC_CONFIG_AUX_DIR([buildlib/aux])
AC_CONFIG_MACRO_DIRS([buildlib/m4])
AC_CONFIG_HEADERS([src/config.h])

# The rules use GNU make's functions and pattern-specific variables.
AM_INIT_AUTOMAKE([1.14 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

# Optimisation is chosen per folder in Makefile.am. A user's CXXFLAGS come last and win.
: "${CXXFLAGS=}"
AC_PROG_CC
AC_PROG_CXX
LT_INIT([disable-static pic-only])
PKG_PROG_PKG_CONFIG
AC_LANG([C++])

IPCX_COMPILER
IPCX_SANITIZER
IPCX_UCX
IPCX_CUDA
IPCX_GTEST
IPCX_LIBDW
IPCX_CLI11
IPCX_JSON
IPCX_MPI

AC_CONFIG_FILES([Makefile paths.sh:buildlib/paths.sh.in])
AC_OUTPUT

AC_MSG_NOTICE([ipcx $PACKAGE_VERSION is configured:
    UCX $UCX_VERSION in $UCX_LIBDIR
    CUDA $CUDA_VERSION with $NVCC
    ipcx_bench (needs CLI11):        $have_cli11
    ipcx_info (also nlohmann_json):  $have_json
    tests (need GoogleTest):         $have_gtest
    the layout test (needs libdw):   $have_libdw
    the MPI tests (need Open MPI):   $have_mpi
    sanitizer:                       ${SANITIZER:-none}])
