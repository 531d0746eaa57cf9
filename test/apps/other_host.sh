#!/usr/bin/env bash
# A peer on another host is left to other transports.
# shellcheck source=test/apps/support/script-test.sh
source "$(dirname "$0")/support/script-test.sh"

need_mpi
unshare --mount true 2>/dev/null || skip "mount namespaces are not permitted"

# UCX knows a host by its boot id, so rank 1 gets another.
cat /proc/sys/kernel/random/uuid >"$scratch/boot_id"
cat >"$scratch/rank" <<'END'
if [ "$OMPI_COMM_WORLD_RANK" = 1 ]; then
    exec unshare --mount sh -c 'mount --bind "$0" /proc/sys/kernel/random/boot_id && exec "$@"' "$@"
fi
shift
exec "$@"
END

expect_status 0 run_mpi 2 sh "$scratch/rank" "$scratch/boot_id" "$IPCX_BUILD_DIR/test/apps/mpi_exchange"
expect_text 'all bytes right'
expect_text 'kernel_bytes 0'
(($(bytes_moved_by_ipcx "$output") == 0)) || fail "ipcx moved bytes between hosts"
expect_no_ucx_complaint
