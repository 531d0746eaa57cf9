#!/usr/bin/env bash
# buildlib/check-includes lets the layers' rules pass, and catches each way to break them.
# shellcheck source=test/apps/support/script-test.sh
source "$(dirname "$0")/../apps/support/script-test.sh"

# check_line STATUS LAYER LINE
check_line() {
    rm -rf "$scratch/src"
    mkdir -p "$scratch/src/$2"
    printf '#pragma once\n%s\n' "$3" >"$scratch/src/$2/sample.h"
    expect_status "$1" "$IPCX_SOURCE_DIR/buildlib/check-includes" "$scratch/src"
    (($1 == 0)) || expect_text "src/$2/sample.h:"
}

check_line 0 uct '#include "copy/queue.h"'
check_line 0 uct '#include <uct/api/uct.h>'
check_line 0 copy/kernel '#include "util/log.h"'
check_line 0 importer '#include <sys/mman.h>'
check_line 0 cuda 'driver().cuMemFree(address);'
check_line 0 importer 'warn("cuMemFree failed"); // As cuMemUnmap may.'

check_line 1 importer '#include "copy/queue.h"'
expect_text 'sample.h:2: importer must not include copy/queue.h'
check_line 1 channel '#  include <rkey/packed_rkey.h>'
check_line 1 importer '#include "exporter/memh.h"'
check_line 1 exporter '#include "importer/cache.h"'
check_line 1 util '#include "cuda/driver.h"'
check_line 1 uct '#include "tools/bench/units.h"'
check_line 1 channel '#include "../rkey/packed_rkey.h"'
check_line 1 copy '#include "simcuda/control.h"'
check_line 1 copy '#include <ucs/type/status.h>'
check_line 1 copy '#include <uct/api/uct.h>'
check_line 1 importer 'driver().cuMemFree(address);'
check_line 1 elsewhere '#include <vector>'
check_line 1 runtime '#include "interpose/eager.h"'

for write in 'const_cast<Slot*>(table)[1] = hook;' 'iface->ops.ep_create = hook;' \
    'std::exchange(iface->ops.ep_put_short, hook);' 'ucx.ucm_bistro_patch(entry);' \
    'reinterpret_cast<layout::UcpResource*>(name);' 'mprotect(page, size, PROT_WRITE);'; do
    check_line 0 interpose "$write"
    check_line 1 uct "$write"
    expect_text 'to interpose'
done
check_line 0 uct 'iface->ops.iface_query(iface, &attributes);'
