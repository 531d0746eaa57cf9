# shellcheck shell=bash
# Messages and small helpers for the scripts.

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }

die() {
    say "$@"
    exit 2
}

have() { command -v "$1" >/dev/null 2>&1; }

# Prints the comment under the calling script's first line.
usage() { sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"; }

# help_if_asked ARGUMENT...
help_if_asked() {
    case ${1-} in
    -h | --help)
        usage
        exit 0
        ;;
    esac
}

# prepend VARIABLE FOLDER: puts FOLDER first on a colon-separated path, and exports it.
prepend() {
    if [[ -n $2 ]]; then
        export "$1=$2${!1:+:${!1}}"
    fi
}

# quietly LOG COMMAND...: shows the command's output only if it fails.
quietly() {
    local log=$1
    shift
    if ! "$@" >"$log" 2>&1; then
        tail -n 40 "$log" >&2
        die "${1##*/} failed; its output is in $log"
    fi
}
