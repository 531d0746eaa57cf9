# The three libraries need NVIDIA's exact file names and must give their users no run path, so the
# compiler links them directly, and Automake knows them as programs.
noinst_PROGRAMS += test/simcuda/lib/libcuda.so.1 test/simcuda/lib/libcudart.so.13 \
    test/simcuda/lib/libnvidia-ml.so.1
EXTRA_DIST += test/simcuda/api/.clang-tidy test/simcuda/driver.map test/simcuda/runtime.map

simcuda_cxxflags = $(AM_CXXFLAGS) -fPIC
simcuda_link = $(CXX) $(AM_CXXFLAGS) $(CXXFLAGS) $(LDFLAGS) -shared \
    -Wl,-soname,$(@F),-z,nodelete -o $@

# Only the copy kernel is worth a long compilation.
unity/test/simcuda/%.o: OPTIMIZE = -O1 -g1

test_simcuda_lib_libcuda_so_1_CXXFLAGS = $(simcuda_cxxflags)
test_simcuda_lib_libcuda_so_1_LDADD = -ldl
test_simcuda_lib_libcuda_so_1_LINK = $(simcuda_link) \
    -Wl,--version-script=$(srcdir)/test/simcuda/driver.map
test_simcuda_lib_libcuda_so_1_SOURCES = \
    test/simcuda/control.h \
    test/simcuda/ipcx_kernels.cc \
    test/simcuda/test_kernels.cc \
    test/simcuda/test_kernels.h
nodist_test_simcuda_lib_libcuda_so_1_SOURCES = unity/test/simcuda/api.cc unity/test/simcuda/core.cc
unity_sources += \
    test/simcuda/api/allocation.cc \
    test/simcuda/api/arrays.cc \
    test/simcuda/api/captures.cc \
    test/simcuda/api/contexts.cc \
    test/simcuda/api/control.cc \
    test/simcuda/api/copies.cc \
    test/simcuda/api/devices.cc \
    test/simcuda/api/entry.cc \
    test/simcuda/api/entry.h \
    test/simcuda/api/green_contexts.cc \
    test/simcuda/api/legacy_ipc.cc \
    test/simcuda/api/library.cc \
    test/simcuda/api/modules.cc \
    test/simcuda/api/pointers.cc \
    test/simcuda/api/pools.cc \
    test/simcuda/api/streams.cc \
    test/simcuda/api/vmm.cc \
    test/simcuda/core/access.cc \
    test/simcuda/core/access.h \
    test/simcuda/core/address_space.cc \
    test/simcuda/core/address_space.h \
    test/simcuda/core/capture.cc \
    test/simcuda/core/capture.h \
    test/simcuda/core/context.cc \
    test/simcuda/core/context.h \
    test/simcuda/core/device_memory.cc \
    test/simcuda/core/device_memory.h \
    test/simcuda/core/driver.cc \
    test/simcuda/core/driver.h \
    test/simcuda/core/failure.h \
    test/simcuda/core/inside_driver.h \
    test/simcuda/core/interception.cc \
    test/simcuda/core/interception.h \
    test/simcuda/core/kernel.h \
    test/simcuda/core/machine.cc \
    test/simcuda/core/machine.h \
    test/simcuda/core/machine_file.cc \
    test/simcuda/core/machine_file.h \
    test/simcuda/core/memory_map.cc \
    test/simcuda/core/memory_map.h \
    test/simcuda/core/pool.cc \
    test/simcuda/core/pool.h \
    test/simcuda/core/result_names.cc \
    test/simcuda/core/result_names.h \
    test/simcuda/core/settings.cc \
    test/simcuda/core/settings.h \
    test/simcuda/core/sharing.cc \
    test/simcuda/core/sharing.h \
    test/simcuda/core/slab.h \
    test/simcuda/core/stream.cc \
    test/simcuda/core/stream.h \
    test/simcuda/core/transfer.cc \
    test/simcuda/core/transfer.h

test_simcuda_lib_libcudart_so_13_CXXFLAGS = $(simcuda_cxxflags)
test_simcuda_lib_libcudart_so_13_LDADD = test/simcuda/lib/libcuda.so.1
test_simcuda_lib_libcudart_so_13_LINK = $(simcuda_link) \
    -Wl,--version-script=$(srcdir)/test/simcuda/runtime.map
test_simcuda_lib_libcudart_so_13_SOURCES = test/simcuda/runtime.cc

test_simcuda_lib_libnvidia_ml_so_1_CXXFLAGS = $(simcuda_cxxflags)
test_simcuda_lib_libnvidia_ml_so_1_LDADD = test/simcuda/lib/libcuda.so.1
test_simcuda_lib_libnvidia_ml_so_1_LINK = $(simcuda_link)
test_simcuda_lib_libnvidia_ml_so_1_SOURCES = test/simcuda/nvml.cc
