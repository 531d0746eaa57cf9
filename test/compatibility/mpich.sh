#!/usr/bin/env bash
# Usage: mpich.sh PREFIX ''
#
# MPICH passes device buffers through cuda_ipcx by each pattern, with the settings of docs/mpi.md.
# shellcheck source=test/compatibility/support.sh
source "$(dirname "$0")/support.sh"

cuda=$(sed -n 's/^CUDA_\(CPPFLAGS\|DRIVER_LIBS\) = //p' "$IPCX_BUILD_DIR/Makefile" | xargs)
read -ra cuda_flags <<<"$cuda"
expect_status 0 env MPICH_CC="${CC:-cc}" "$package/bin/mpicc" -O2 -o "$scratch/mpi_exchange" \
    "$IPCX_SOURCE_DIR/test/apps/mpi_exchange.c" "${cuda_flags[@]}"

export UCX_CUDA_IPCX_STATS=y MPIR_CVAR_NOLOCAL=1
for pattern in sendrecv alltoallv put get; do
    expect_status 0 timeout 120 "$package/bin/mpiexec" -launcher fork -iface lo -n 3 \
        "$scratch/mpi_exchange" "$pattern"
    expect_text 'all bytes right on 3 ranks'
    expect_direct_path "$(payload)" legacy
    echo "$pattern: $(counter_sum "$output" legacy_bytes) bytes went directly"
done
