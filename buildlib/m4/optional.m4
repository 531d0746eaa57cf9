# What only the tests and the tools need.

# IPCX_OPTIONAL_LIBRARY(name, NAME, HEADER, LIBS, PURPOSE): adds --with-name, and sets NAME_CFLAGS,
# NAME_LIBS, have_name and the macro and conditional HAVE_NAME. Asking for what is not there fails.
AC_DEFUN([IPCX_OPTIONAL_LIBRARY], [
    AC_ARG_WITH([$1],
        [AS_HELP_STRING([--with-$1=PREFIX], [$5 (default: use it if it is found)])])
    have_$1=no
    AS_IF([test "x$with_$1" != xno], [
        $2_LIBS="$4"
        AS_IF([test "${with_$1:-yes}" != yes], [
            IPCX_CHECK_PREFIX([--with-$1], [$with_$1])
            IPCX_SYSTEM_INCLUDE([$2_CFLAGS], [$with_$1/include])
            library_folder=$with_$1/lib
            test -d "$with_$1/lib64" && library_folder=$with_$1/lib64
            IPCX_LIBRARY_PATH([library_path], [$library_folder])
            test -n "$4" && $2_LIBS="$library_path $4"
        ])
        AC_MSG_CHECKING([for $1])
        saved_CPPFLAGS=$CPPFLAGS saved_LIBS=$LIBS
        CPPFLAGS="-std=c++20 $$2_CFLAGS $CPPFLAGS" LIBS="$$2_LIBS $LIBS"
        AC_LINK_IFELSE([AC_LANG_PROGRAM([[#include <$3>]])], [have_$1=yes])
        CPPFLAGS=$saved_CPPFLAGS LIBS=$saved_LIBS
        AC_MSG_RESULT([$have_$1])
    ])
    AS_IF([test "$have_$1" = yes], [AC_DEFINE([HAVE_$2], [1], [Defined if $1 was found.])], [
        test "${with_$1:-no}" = no || AC_MSG_ERROR([--with-$1: <$3> or its library is unusable])
        $2_CFLAGS= $2_LIBS=
    ])
    AC_SUBST([$2_CFLAGS])
    AC_SUBST([$2_LIBS])
    AM_CONDITIONAL([HAVE_$2], [test "$have_$1" = yes])
])

AC_DEFUN([IPCX_GTEST], [
    IPCX_OPTIONAL_LIBRARY([gtest], [GTEST], [gtest/gtest.h], [-lgtest -pthread],
                          [GoogleTest, for the tests])
])

AC_DEFUN([IPCX_LIBDW], [
    IPCX_OPTIONAL_LIBRARY([libdw], [LIBDW], [elfutils/libdw.h], [-ldw -lelf],
                          [elfutils, for the test of UCX's layouts])
])

AC_DEFUN([IPCX_CLI11], [
    IPCX_OPTIONAL_LIBRARY([cli11], [CLI11], [CLI/Version.hpp], [], [CLI11, for the tools])
])

# Both are header-only and mostly lie in one prefix, so --with-cli11's is tried too.
AC_DEFUN([IPCX_JSON], [
    saved_CXXFLAGS=$CXXFLAGS
    CXXFLAGS="$CLI11_CFLAGS $CXXFLAGS"
    test "$have_cli11" = yes || with_json=no
    IPCX_OPTIONAL_LIBRARY([json], [JSON], [nlohmann/json_fwd.hpp], [],
                          [nlohmann_json, for ipcx_info])
    CXXFLAGS=$saved_CXXFLAGS
])

# IPCX_MPI: finds Open MPI and sets MPI_CPPFLAGS, MPI_LIBS, MPI_BINDIR and the conditional HAVE_MPI.
AC_DEFUN([IPCX_MPI], [
    AC_ARG_WITH([mpi],
        [AS_HELP_STRING([--with-mpi=PREFIX],
                        [Open MPI, for the MPI tests (default: use it if it is found)])])
    AS_CASE([${with_mpi:-yes}],
        [no], [MPICC=],
        [yes], [AC_PATH_PROG([MPICC], [mpicc])],
        [IPCX_CHECK_PREFIX([--with-mpi], [$with_mpi])
         AC_PATH_PROG([MPICC], [mpicc], [], [$with_mpi/bin])])
    have_mpi=no
    AS_IF([test -n "$MPICC" && "$MPICC" --showme:version >/dev/null 2>&1], [
        have_mpi=yes
        MPI_BINDIR=${MPICC%/*}
        for folder in $("$MPICC" --showme:incdirs); do
            IPCX_SYSTEM_INCLUDE([include_flag], [$folder])
            MPI_CPPFLAGS="$MPI_CPPFLAGS $include_flag"
        done
        for folder in $("$MPICC" --showme:libdirs); do
            IPCX_LIBRARY_PATH([library_path], [$folder])
            MPI_LIBS="$MPI_LIBS $library_path"
        done
        MPI_LIBS="$MPI_LIBS -lmpi"
    ], [test "${with_mpi:-no}" = no || AC_MSG_ERROR([--with-mpi: Open MPI's mpicc was not found])])
    AC_SUBST([MPI_CPPFLAGS])
    AC_SUBST([MPI_LIBS])
    AC_SUBST([MPI_BINDIR])
    AM_CONDITIONAL([HAVE_MPI], [test "$have_mpi" = yes])
])
