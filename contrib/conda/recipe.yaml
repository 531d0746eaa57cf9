# Build with: rattler-build build --recipe contrib/conda --channel conda-forge
context:
  version: 0.3.0

package:
  name: ipcx
  version: ${{ version }}

source:
  path: ../..

build:
  number: 0
  skip: not linux
  script:
    - ./autogen.sh
    # Left alone, nvcc would look for a host compiler called gcc.
    - >-
      ./configure --prefix="$PREFIX" --with-ucx="$PREFIX" --with-cuda="$BUILD_PREFIX"
      --with-cli11="$PREFIX" --without-gtest --without-libdw --without-mpi
      --disable-dependency-tracking NVCCFLAGS="-ccbin $CXX"
    - make -j "$CPU_COUNT" install-strip noinst_PROGRAMS=

requirements:
  build:
    - gcc_${{ target_platform }} 14.*
    - gxx_${{ target_platform }} 14.*
    - autoconf
    - automake
    - libtool
    - make
    - pkg-config
    # A driver loads only kernels from a toolkit of its own major release or an earlier one, so
    # this one package serves CUDA 12 and 13.
    - cuda-version 12.9.*
    - cuda-nvcc-tools
    - cuda-nvvm-tools
    - cuda-nvvm-impl
    - cuda-nvcc-dev_${{ target_platform }}
    - cuda-driver-dev
    - cuda-cudart-dev
  host:
    - ucx 1.22.*
    - cli11 2.*
    - nlohmann_json 3.*
  run:
    - ucx >=1.19,<1.24
  # The module links to neither, and recognises each UCX that it knows when it is loaded.
  ignore_run_exports:
    by_name:
      - ucx
      - cuda-version
      - cuda-cudart

tests:
  - script:
      - test -f "$PREFIX/lib/ucx/libuct_ipcx.so.0"
      - ipcx_bench --version
      - ipcx_info --version

about:
  summary: A UCX transport that moves GPU memory between processes by CUDA IPC
  license: BSD-3-Clause
  license_file: LICENSE
