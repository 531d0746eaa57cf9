# Tests through real UCX, in real processes.

if HAVE_GTEST
noinst_PROGRAMS += test/gtest/transport_tests
TESTS += test/gtest/transport_tests
endif

device_api_fatbin = test/gtest/transport/device_api.fatbin
$(device_api_fatbin): kernel_architectures = $(filter-out -code=%,$(NVCC_ARCH_FLAGS)) $(UCX_CPPFLAGS)
$(test_gtest_transport_tests_OBJECTS): $(device_api_fatbin)
CLEANFILES += $(device_api_fatbin)
EXTRA_DIST += test/gtest/transport/device_api.cu

test_gtest_transport_tests_CPPFLAGS = $(AM_CPPFLAGS) $(GTEST_CFLAGS) \
    -DIPCX_DEVICE_API_FATBIN='"$(device_api_fatbin)"'
test_gtest_transport_tests_LDADD = src/libipcx.la $(test_support_libs) $(GTEST_LIBS) \
    $(UCX_LDFLAGS) -lucp -luct -lucs -lucm
test_gtest_transport_tests_DEPENDENCIES = src/libipcx.la $(test_support_libs)
test_gtest_transport_tests_SOURCES = test/gtest/contract/contract.cc test/gtest/contract/main.cc
nodist_test_gtest_transport_tests_SOURCES = unity/test/gtest/transport.cc
unity_sources += \
    test/gtest/transport/coexistence_test.cc \
    test/gtest/transport/device_api_test.cc \
    test/gtest/transport/endpoint_test.cc \
    test/gtest/transport/failure_test.cc \
    test/gtest/transport/first_use_test.cc \
    test/gtest/transport/fixture.cc \
    test/gtest/transport/fixture.h \
    test/gtest/transport/free_test.cc \
    test/gtest/transport/gdrcopy.cc \
    test/gtest/transport/gdrcopy.h \
    test/gtest/transport/gpu_memory_test.cc \
    test/gtest/transport/host_test.cc \
    test/gtest/transport/link_test.cc \
    test/gtest/transport/liveness_test.cc \
    test/gtest/transport/machines_test.cc \
    test/gtest/transport/memory_test.cc \
    test/gtest/transport/message_test.cc \
    test/gtest/transport/neighbours_test.cc \
    test/gtest/transport/node.cc \
    test/gtest/transport/node.h \
    test/gtest/transport/order_test.cc \
    test/gtest/transport/own_process_test.cc \
    test/gtest/transport/patch_test.cc \
    test/gtest/transport/process_test.cc \
    test/gtest/transport/progress_test.cc \
    test/gtest/transport/proxy_ends_test.cc \
    test/gtest/transport/proxy_reliability_test.cc \
    test/gtest/transport/proxy_test.cc \
    test/gtest/transport/reclaim_test.cc \
    test/gtest/transport/remap_test.cc \
    test/gtest/transport/sanitizers.cc \
    test/gtest/transport/selection_test.cc \
    test/gtest/transport/stall_test.cc \
    test/gtest/transport/stress_actor.cc \
    test/gtest/transport/stress_actor.h \
    test/gtest/transport/stress_test.cc \
    test/gtest/transport/transfer_test.cc \
    test/gtest/transport/uct_test.cc
