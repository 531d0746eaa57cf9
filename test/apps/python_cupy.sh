#!/usr/bin/env bash
# CuPy arrays travel through mpi4py by the direct path.
# shellcheck source=test/apps/support/script-test.sh
source "$(dirname "$0")/support/script-test.sh"

run_python_client cupy legacy
