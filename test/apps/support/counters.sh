# shellcheck shell=bash
# Reads what processes print at exit with UCX_CUDA_IPCX_STATS=y. The demo uses this too.

# counter_sum OUTPUT NAME...: over all processes.
counter_sum() {
    local output=$1
    shift
    awk -v names=" $* " '$1 ~ /^ipcx\[[0-9]+\]$/ && index(names, " " $2 " ") { sum += $3 }
                         END { printf "%.0f\n", sum }' "$output"
}

bytes_moved_by_ipcx() { counter_sum "$1" kernel_bytes driver_bytes bounce_bytes; }
