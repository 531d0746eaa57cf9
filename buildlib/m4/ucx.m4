# IPCX_UCX: finds UCX and sets UCX_CPPFLAGS, UCX_LDFLAGS, UCX_LIBDIR, UCX_BINDIR and UCX_VERSION.
AC_DEFUN([IPCX_UCX], [
    AC_ARG_WITH([ucx],
        [AS_HELP_STRING([--with-ucx=PREFIX], [where UCX is installed (default: ask pkg-config)])],
        [], [with_ucx=yes])
    IPCX_CHECK_PREFIX([--with-ucx], [$with_ucx])

    AC_MSG_CHECKING([for UCX])
    AS_CASE([$with_ucx],
        [no], [AC_MSG_ERROR([UCX is required])],
        [yes], [ucx_prefix=$($PKG_CONFIG --variable=prefix ucx 2>/dev/null)
                UCX_LIBDIR=$($PKG_CONFIG --variable=libdir ucx 2>/dev/null)],
        [ucx_prefix=$with_ucx
         for folder in lib lib64 "lib/$host_cpu-linux-gnu"; do
             test -e "$ucx_prefix/$folder/libucp.so" && UCX_LIBDIR=$ucx_prefix/$folder && break
         done])
    ucx_header=$ucx_prefix/include/ucp/api/ucp_version.h
    AS_IF([test -n "$UCX_LIBDIR" && test -e "$ucx_header"], [], [
        AC_MSG_RESULT([no])
        AC_MSG_ERROR([UCX's headers and libucp.so were not found; use --with-ucx=PREFIX])])
    ucx_major=$(sed -n 's/^@%:@define UCP_API_MAJOR  *//p' "$ucx_header")
    ucx_minor=$(sed -n 's/^@%:@define UCP_API_MINOR  *//p' "$ucx_header")
    UCX_VERSION=$ucx_major.$ucx_minor
    AC_MSG_RESULT([$UCX_VERSION in $ucx_prefix])
    AS_IF([test "$ucx_major" -eq 1 && test "$ucx_minor" -lt 22],
        [AC_MSG_ERROR([building needs UCX 1.22; name one with --with-ucx=PREFIX])])

    IPCX_SYSTEM_INCLUDE([UCX_CPPFLAGS], [$ucx_prefix/include])
    IPCX_LIBRARY_PATH([UCX_LDFLAGS], [$UCX_LIBDIR])
    AC_SUBST([UCX_CPPFLAGS])
    AC_SUBST([UCX_LDFLAGS])
    AC_SUBST([UCX_LIBDIR])
    AC_SUBST([UCX_BINDIR], [$ucx_prefix/bin])
    AC_SUBST([UCX_VERSION])
])
