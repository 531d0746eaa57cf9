# shellcheck shell=bash
# Finds what the build needs, and installs what is missing from conda-forge into .deps/.
# Each package list gets an environment of its own: Open MPI and CUDA 13 do not solve together, and
# a real libcudart beside UCX would hide simcuda's.

source_dir=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
deps_dir=$source_dir/.deps
with_tests=yes
# shellcheck source=contrib/lib/common.sh
source "$source_dir/contrib/lib/common.sh"

# find_installer DESCRIPTION: prints the program that can fetch it.
find_installer() {
    command -v micromamba || command -v mamba || command -v conda ||
        die "$1 was not found. Install it, or install micromamba, mamba or conda, which this" \
            "script then uses to fetch it"
}

# install_list LIST DESCRIPTION [PACKAGE...]: makes .deps/LIST from contrib/packages/LIST.txt.
install_list() {
    local list=$1 description=$2 prefix=$deps_dir/$1 packages installer
    shift 2
    mapfile -t packages <"$source_dir/contrib/packages/$list.txt"
    packages+=("$@")
    if [[ -e $prefix/.installed && $(<"$prefix/.installed") == "${packages[*]}" ]]; then
        return
    fi
    installer=$(find_installer "$description (${packages[*]})") || exit
    say "installing $description from conda-forge into $prefix"
    mkdir -p "$deps_dir"
    rm -rf "$prefix"
    quietly "$prefix.log" "$installer" create --yes --prefix "$prefix" \
        --override-channels --channel conda-forge "${packages[@]}"
    echo "${packages[*]}" >"$prefix/.installed"
}

find_autotools() {
    local tool
    for tool in autoreconf automake libtoolize make pkg-config; do
        if ! have "$tool"; then
            install_list autotools Autotools
            prepend PATH "$deps_dir/autotools/bin"
            return
        fi
    done
}

# Sets cuda_prefix and cuda_major.
find_cuda() {
    local nvcc
    for nvcc in "$(command -v nvcc)" "${CUDA_HOME:-/usr/local/cuda}/bin/nvcc" ''; do
        if [[ -x $nvcc ]] && (($(major_of_nvcc "$nvcc") >= 12)); then break; fi
    done
    if [[ -z $nvcc ]]; then
        install_list cuda 'the CUDA Toolkit'
        nvcc=$deps_dir/cuda/bin/nvcc
    fi
    cuda_prefix=${nvcc%/bin/nvcc}
    cuda_major=$(major_of_nvcc "$nvcc")
}

major_of_nvcc() { "$1" --version | sed -n 's/.*release \([0-9]*\).*/\1/p'; }

# Sets ucx_prefix. A UCX without its CUDA module cannot tell device memory from host memory.
find_ucx() {
    local candidates=("$(pkg-config --variable=prefix ucx 2>/dev/null)") ucx_info
    if ucx_info=$(command -v ucx_info); then
        candidates+=("${ucx_info%/bin/ucx_info}")
    fi
    for ucx_prefix in "${candidates[@]}"; do
        if grep -qs 'UCP_API_MINOR  *22$' "$ucx_prefix/include/ucp/api/ucp_version.h" &&
            [[ -n $(find "$ucx_prefix"/lib* -maxdepth 3 -name libuct_cuda.so.0 -print -quit) ]]; then
            return
        fi
    done
    install_list ucx 'UCX 1.22 with CUDA support' "cuda-version=$cuda_major"
    ucx_prefix=$deps_dir/ucx
}

# Sets mpi_prefix.
find_mpi() {
    local mpicc record ucx_package=ucx=1.22
    if mpicc=$(command -v mpicc) && have ompi_info &&
        [[ $(ompi_info --parsable 2>/dev/null) == *mca:pml:ucx:* ]]; then
        mpi_prefix=${mpicc%/bin/mpicc}
        return
    fi
    # Conda's Open MPI loads the UCX beside it, which must be the build for our CUDA release.
    for record in "$ucx_prefix"/conda-meta/ucx-1.*.json; do
        if [[ -e $record ]]; then
            ucx_package=$(basename "$record" .json | tr - =)
        fi
    done
    install_list mpi 'Open MPI with UCX support' "$ucx_package"
    mpi_prefix=$deps_dir/mpi
}

# find_library LIST DESCRIPTION HEADER...: adds --with-LIST to configure_options.
find_library() {
    if printf '#if !__has_include(<%s>)\n#error\n#endif\n' "${@:3}" |
        "${CXX:-c++}" -E -x c++ - >/dev/null 2>&1; then
        configure_options+=("--with-$1")
    else
        install_list "$1" "$2"
        configure_options+=("--with-$1=$deps_dir/$1")
    fi
}

find_tools_libraries() {
    find_library cli11 'CLI11 and nlohmann_json' CLI/CLI.hpp nlohmann/json.hpp
}

# Extends PATH and sets configure_options. A script that builds no tests sets with_tests=no.
find_dependencies() {
    have "${CXX:-c++}" || die "no C++ compiler was found; install g++ 12 or later, or set CXX"
    find_autotools
    find_cuda
    find_ucx
    configure_options=("--with-ucx=$ucx_prefix" "--with-cuda=$cuda_prefix")
    if [[ $with_tests == no ]]; then
        configure_options+=(--without-mpi --without-gtest --without-libdw)
        find_tools_libraries
        return
    fi
    find_mpi
    configure_options+=("--with-mpi=$mpi_prefix")
    find_library gtest GoogleTest gtest/gtest.h
    find_tools_libraries
    find_library libdw "elfutils' libdw" elfutils/libdw.h
}
