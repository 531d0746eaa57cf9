#!/usr/bin/env bash
# Tensors in PyTorch's expandable segments travel through mpi4py by ipcx.
# shellcheck source=test/apps/support/script-test.sh
source "$(dirname "$0")/support/script-test.sh"

run_python_client torch vmm
