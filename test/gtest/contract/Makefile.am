if HAVE_GTEST
noinst_PROGRAMS += test/gtest/contract_tests
TESTS += test/gtest/contract_tests
endif

test_gtest_contract_tests_CPPFLAGS = $(AM_CPPFLAGS) $(GTEST_CFLAGS)
test_gtest_contract_tests_LDADD = $(test_support_libs) $(GTEST_LIBS)
test_gtest_contract_tests_DEPENDENCIES = $(test_support_libs)
test_gtest_contract_tests_SOURCES = \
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
    test/gtest/contract/simulated_kernel_test.cc \
    test/gtest/contract/simulated_machine_test.cc \
    test/gtest/contract/simulator_control_test.cc \
    test/gtest/contract/stream_test.cc \
    test/gtest/contract/vmm_test.cc \
    test/gtest/contract/waiting_test.cc
