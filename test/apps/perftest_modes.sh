#!/usr/bin/env bash
# One case of perftest_matrix.sh for each of peer error handling, wake-up and threads.
# shellcheck source=test/apps/support/script-test.sh
source "$(dirname "$0")/support/script-test.sh"

skip_if_sanitized ucx_perftest
export IPCX_TEST_TIME_LIMIT=60
expect_status 0 "$(dirname "$0")/perftest_matrix.sh" \
    '^(ucp_get -e|tag_bw -E sleep|ucp_put_bw -M multi)$'
expect_text '3 passed, 0 failed'
