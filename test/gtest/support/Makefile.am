if HAVE_GTEST
noinst_LTLIBRARIES += test/gtest/libsupport.la
endif

test_gtest_libsupport_la_CPPFLAGS = $(AM_CPPFLAGS) $(GTEST_CFLAGS)
test_gtest_libsupport_la_LIBADD = -ldl
nodist_test_gtest_libsupport_la_SOURCES = unity/test/gtest/support.cc
unity_sources += \
    test/gtest/support/buffers.cc \
    test/gtest/support/buffers.h \
    test/gtest/support/context.cc \
    test/gtest/support/context.h \
    test/gtest/support/cuda_check.cc \
    test/gtest/support/cuda_check.h \
    test/gtest/support/descriptor.h \
    test/gtest/support/kernels.cc \
    test/gtest/support/kernels.h \
    test/gtest/support/link.cc \
    test/gtest/support/link.h \
    test/gtest/support/namespaces.cc \
    test/gtest/support/namespaces.h \
    test/gtest/support/rank.cc \
    test/gtest/support/rank.h \
    test/gtest/support/rank_log.cc \
    test/gtest/support/rank_log.h \
    test/gtest/support/run_ranks.cc \
    test/gtest/support/run_ranks.h \
    test/gtest/support/simulator.cc \
    test/gtest/support/simulator.h \
    test/gtest/support/stalling_calls.cc \
    test/gtest/support/stalling_calls.h \
    test/gtest/support/supervisor.cc \
    test/gtest/support/supervisor.h \
    test/gtest/support/threads.cc \
    test/gtest/support/threads.h

# What a test program adds to its LDADD. The driver is named by its soname alone, with no run path,
# so one binary runs on a GPU and on simcuda.
test_support_libs = test/gtest/libsupport.la test/simcuda/lib/libcuda.so.1
