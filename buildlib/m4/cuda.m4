# IPCX_CUDA: finds the toolkit and sets NVCC, NVCC_ARCH_FLAGS, CUDA_CPPFLAGS, CUDA_DRIVER_LIBS,
# CUDA_LIBDIR, CUDA_VERSION and CUDA_MAJOR.
AC_DEFUN([IPCX_CUDA], [
    AC_ARG_WITH([cuda],
        [AS_HELP_STRING([--with-cuda=PREFIX],
                        [where the CUDA Toolkit is installed (default: around nvcc)])],
        [], [with_cuda=yes])
    IPCX_CHECK_PREFIX([--with-cuda], [$with_cuda])
    AC_ARG_VAR([NVCCFLAGS], [more flags for nvcc, such as -ccbin])

    AS_CASE([$with_cuda],
        [no], [AC_MSG_ERROR([the CUDA Toolkit is required])],
        [yes], [AC_PATH_PROG([NVCC], [nvcc], [], [$PATH:$CUDA_HOME/bin:/usr/local/cuda/bin])],
        [AC_PATH_PROG([NVCC], [nvcc], [], [$with_cuda/bin])])
    AS_IF([test -z "$NVCC"], [AC_MSG_ERROR([nvcc was not found; use --with-cuda=PREFIX])])
    cuda_prefix=${NVCC%/bin/nvcc}

    AC_MSG_CHECKING([for cuda.h and the driver's stub])
    for folder in "$cuda_prefix"/targets/*-linux/include "$cuda_prefix/include"; do
        test -e "$folder/cuda.h" && cuda_include=$folder && break
    done
    for folder in "$cuda_prefix"/targets/*-linux/lib "$cuda_prefix/lib64" "$cuda_prefix/lib" \
                  "$cuda_prefix/lib/$host_cpu-linux-gnu"; do
        test -e "$folder/stubs/libcuda.so" && CUDA_LIBDIR=$folder && break
    done
    AS_IF([test -n "$cuda_include" && test -n "$CUDA_LIBDIR"], [], [
        AC_MSG_RESULT([no])
        AC_MSG_ERROR([$cuda_prefix lacks cuda.h or stubs/libcuda.so; use --with-cuda=PREFIX])])
    cuda_number=$(sed -n 's/^@%:@define CUDA_VERSION  *//p' "$cuda_include/cuda.h")
    CUDA_MAJOR=$((cuda_number / 1000))
    CUDA_VERSION=$CUDA_MAJOR.$((cuda_number % 1000 / 10))
    AC_MSG_RESULT([$CUDA_VERSION in $cuda_prefix])
    AS_IF([test "$CUDA_MAJOR" -lt 12], [AC_MSG_ERROR([CUDA 12 or later is required])])

    # The kernels use nothing of a newer architecture, so one PTX is assembled for all of them.
    # Their __grid_constant__ parameters need Volta, and CUDA 12 also offers older ones.
    AC_MSG_CHECKING([for the toolkit's architectures])
    cuda_architectures=$("$NVCC" --list-gpu-code | sed 's/^sm_//' | sort -n |
                         grep -v '^[[56]].$' | tr '\n' ' ')
    AS_IF([test -z "$cuda_architectures"], [AC_MSG_ERROR([$NVCC --list-gpu-code failed])])
    AC_MSG_RESULT([$cuda_architectures])
    cuda_lowest=compute_${cuda_architectures%% *}
    NVCC_ARCH_FLAGS="-arch=$cuda_lowest -code=$(printf 'sm_%s,' $cuda_architectures)$cuda_lowest"
    NVCC_ARCH_FLAGS="$NVCC_ARCH_FLAGS -Wno-deprecated-gpu-targets"

    IPCX_SYSTEM_INCLUDE([CUDA_CPPFLAGS], [$cuda_include])
    AC_SUBST([CUDA_CPPFLAGS])
    AC_SUBST([CUDA_DRIVER_LIBS], ["-L$CUDA_LIBDIR/stubs -lcuda"])
    AC_SUBST([CUDA_LIBDIR])
    AC_SUBST([CUDA_MAJOR])
    AC_SUBST([CUDA_VERSION])
    AC_SUBST([NVCC_ARCH_FLAGS])
])
