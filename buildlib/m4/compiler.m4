# IPCX_COMPILER: checks for C++20 and sets WARNING_FLAGS and the conditional COMPILER_IS_GCC.
AC_DEFUN([IPCX_COMPILER], [
    AC_MSG_CHECKING([whether $CXX supports C++20])
    saved_CXXFLAGS=$CXXFLAGS
    CXXFLAGS="-std=c++20 $CXXFLAGS"
    AC_COMPILE_IFELSE(
        [AC_LANG_PROGRAM([[#include <span>
                           #include <thread>]], [[std::span<int> span; std::jthread thread;]])],
        [AC_MSG_RESULT([yes])],
        [AC_MSG_RESULT([no])
         AC_MSG_ERROR([a C++20 compiler is required, such as g++ 12; name one with CXX=])])
    CXXFLAGS=$saved_CXXFLAGS

    AC_CHECK_DECL([__clang__], [is_gcc=no], [is_gcc=$GXX], [ ])
    AM_CONDITIONAL([COMPILER_IS_GCC], [test "$is_gcc" = yes])

    AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
    WARNING_FLAGS="-Wall -Wextra"
    AS_IF([test "x$enable_werror" = xyes], [WARNING_FLAGS="$WARNING_FLAGS -Werror"])
    AC_SUBST([WARNING_FLAGS])
])

# IPCX_SANITIZER: sets SANITIZER, SANITIZER_FLAGS and the conditional SANITIZED.
AC_DEFUN([IPCX_SANITIZER], [
    AC_ARG_ENABLE([sanitizer],
        [AS_HELP_STRING([--enable-sanitizer=LIST],
                        [build with sanitizers: address,undefined or thread])],
        [], [enable_sanitizer=no])
    AS_CASE([$enable_sanitizer],
        [no], [SANITIZER=],
        [address|undefined|address,undefined|thread], [SANITIZER=$enable_sanitizer],
        [AC_MSG_ERROR([--enable-sanitizer takes address, undefined, address,undefined or thread])])
    AS_IF([test -n "$SANITIZER"], [
        SANITIZER_FLAGS="-fsanitize=$SANITIZER -fno-sanitize-recover=all -fno-omit-frame-pointer"
        # The vptr check opens a pipe, on any thread, and tests count descriptors.
        SANITIZER_FLAGS="$SANITIZER_FLAGS -fno-sanitize=vptr"
        saved_CXXFLAGS=$CXXFLAGS
        CXXFLAGS="$SANITIZER_FLAGS $CXXFLAGS"
        AC_LINK_IFELSE([AC_LANG_PROGRAM()], [],
            [AC_MSG_ERROR([$CXX cannot link with -fsanitize=$SANITIZER; install its runtime])])
        CXXFLAGS=$saved_CXXFLAGS
    ])
    AC_SUBST([SANITIZER])
    AC_SUBST([SANITIZER_FLAGS])
    AM_CONDITIONAL([SANITIZED], [test -n "$SANITIZER"])
])

# IPCX_SYSTEM_INCLUDE(VARIABLE, FOLDER): the flag that finds headers there without warning about
# them. Naming /usr/include would break the standard library's #include_next.
AC_DEFUN([IPCX_SYSTEM_INCLUDE], [
    AS_IF([test "$2" -ef /usr/include], [$1=], [$1="-isystem $2"])
])

# IPCX_LIBRARY_PATH(VARIABLE, FOLDER): the flags that find libraries there, also at run time.
# LD_LIBRARY_PATH outranks this kind of run path, which lets a bundle bring its own libraries.
AC_DEFUN([IPCX_LIBRARY_PATH], [
    AS_CASE([$2],
        [/usr/lib|/usr/lib64|/usr/lib/*-linux-gnu], [$1=],
        [$1="-L$2 -Wl,--enable-new-dtags -Wl,-rpath -Wl,$2"])
])

# IPCX_CHECK_PREFIX(OPTION, VALUE)
AC_DEFUN([IPCX_CHECK_PREFIX], [
    AS_CASE([$2],
        [yes|no], [],
        [*[[\ \	]]*], [AC_MSG_ERROR([$1: make cannot use a path with spaces: $2])],
        [/*], [test -d "$2" || AC_MSG_ERROR([$1: no such folder: $2])],
        [AC_MSG_ERROR([$1 needs an absolute path, not $2])])
])
