if HAVE_GTEST
noinst_PROGRAMS += test/gtest/unit_tests
TESTS += test/gtest/unit_tests
endif

test_gtest_unit_tests_CPPFLAGS = $(AM_CPPFLAGS) $(GTEST_CFLAGS) $(LIBDW_CFLAGS)
# The program itself stands in for a libuct whose tables are in another order.
test_gtest_unit_tests_LDFLAGS = -export-dynamic
test_gtest_unit_tests_LDADD = src/libipcx.la $(test_support_libs) $(GTEST_LIBS) $(LIBDW_LIBS)
test_gtest_unit_tests_DEPENDENCIES = src/libipcx.la $(test_support_libs)
nodist_test_gtest_unit_tests_SOURCES = unity/test/gtest/unit.cc
unity_sources += \
    test/gtest/unit/batch_test.cc \
    test/gtest/unit/cache_test.cc \
    test/gtest/unit/channel_test.cc \
    test/gtest/unit/engine_test.cc \
    test/gtest/unit/fault_test.cc \
    test/gtest/unit/fixture.cc \
    test/gtest/unit/fixture.h \
    test/gtest/unit/layout_test.cc \
    test/gtest/unit/mapping_test.cc \
    test/gtest/unit/queue_test.cc \
    test/gtest/unit/scheduler_test.cc \
    test/gtest/unit/task_test.cc \
    test/gtest/unit/trace_test.cc \
    test/gtest/unit/value_test.cc
