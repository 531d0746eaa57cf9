# They link none of ipcx's code, so a sanitizer has nothing to find in them.
if HAVE_GTEST
if !SANITIZED
noinst_PROGRAMS += test/gtest/contract_tests
TESTS += test/gtest/contract_tests
endif
endif

test_gtest_contract_tests_CPPFLAGS = $(AM_CPPFLAGS) $(GTEST_CFLAGS)
test_gtest_contract_tests_LDADD = $(test_support_libs) $(GTEST_LIBS)
test_gtest_contract_tests_DEPENDENCIES = $(test_support_libs)
nodist_test_gtest_contract_tests_SOURCES = unity/test/gtest/contract.cc
unity_sources += \
    test/gtest/contract/accounting_test.cc \
    test/gtest/contract/capture_test.cc \
    test/gtest/contract/context_test.cc \
    test/gtest/contract/contract.cc \
    test/gtest/contract/contract.h \
    test/gtest/contract/harness_test.cc \
    test/gtest/contract/identity_test.cc \
    test/gtest/contract/legacy_ipc_test.cc \
    test/gtest/contract/main.cc \
    test/gtest/contract/pointer_test.cc \
    test/gtest/contract/pool_test.cc \
    test/gtest/contract/ranks.h \
    test/gtest/contract/simulated_kernel_test.cc \
    test/gtest/contract/simulated_machine_test.cc \
    test/gtest/contract/simulator_control_test.cc \
    test/gtest/contract/stream_test.cc \
    test/gtest/contract/vmm_test.cc \
    test/gtest/contract/waiting_test.cc
