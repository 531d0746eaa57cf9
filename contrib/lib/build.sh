# shellcheck shell=bash
# Brings a build folder up to date, doing only the steps that are due.

# shellcheck source=contrib/lib/dependencies.sh
source "$(dirname "${BASH_SOURCE[0]}")/dependencies.sh"

build_dir=$(realpath -m "${IPCX_BUILD_DIR:-$source_dir/build}")

# Runs configure with the dependencies' options and those in IPCX_CONFIGURE_OPTIONS. Without that
# variable a build folder keeps the options that it was given last.
configure_build() {
    local extra=()
    if [[ $source_dir$build_dir == *[^[:alnum:]/._+@-]* ]]; then
        die "Autotools cannot build where a path has spaces or special characters:" \
            "$source_dir, $build_dir"
    fi
    find_dependencies
    mkdir -p "$build_dir"
    if [[ -v IPCX_CONFIGURE_OPTIONS ]]; then
        echo "$IPCX_CONFIGURE_OPTIONS" >"$build_dir/extra-options"
    fi
    if [[ -e $build_dir/extra-options ]]; then
        read -ra extra <"$build_dir/extra-options"
    fi
    configure_options+=("${extra[@]}")

    if [[ ! -e $source_dir/configure || ! -e $source_dir/Makefile.in ]]; then
        quietly "$build_dir/autogen.log" "$source_dir/autogen.sh"
    fi
    if [[ -e $build_dir/Makefile && -e $build_dir/options &&
        $(<"$build_dir/options") == "${configure_options[*]}" ]]; then
        return
    fi
    say "configuring in $build_dir"
    rm -f "$build_dir/options"
    if [[ -e $build_dir/Makefile ]]; then
        # Objects do not depend on the flags that they were compiled with.
        quietly "$build_dir/clean.log" make -C "$build_dir" clean
    fi
    quietly "$build_dir/configure.log" \
        env -C "$build_dir" "$source_dir/configure" "${configure_options[@]}"
    echo "${configure_options[*]}" >"$build_dir/options"
}

# build [MAKE_ARGUMENT...]: make's output goes to stderr, which leaves stdout to the caller.
build() {
    configure_build
    make -C "$build_dir" --no-print-directory -s -j "${IPCX_JOBS:-$(nproc)}" "$@" >&2
}
