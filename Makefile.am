ACLOCAL_AMFLAGS = -I buildlib/m4

# Test bodies are slow to optimise and gain nothing from it.
if SANITIZED
OPTIMIZE = -O1 -g1
CHECKED = -DIPCX_CHECKED
else
OPTIMIZE = -O2 -g
endif
test/gtest/%.o unity/test/gtest/%.o unity/test/gtest/%.lo: OPTIMIZE = -O0 -g1

# With -I, a build in the source tree would take test/list for <list>.
AM_CPPFLAGS = -I$(top_srcdir)/src -iquote $(top_srcdir)/test -I$(top_builddir)/src \
    $(UCX_CPPFLAGS) $(CUDA_CPPFLAGS) $(CHECKED) \
    -DIPCX_KERNEL_FATBIN='"$(kernel_fatbin)"'
AM_CXXFLAGS = -std=c++20 -pthread -fno-semantic-interposition $(OPTIMIZE) $(WARNING_FLAGS) \
    $(SANITIZER_FLAGS)
AM_CFLAGS = -std=c11 $(OPTIMIZE) $(WARNING_FLAGS) $(SANITIZER_FLAGS)

noinst_LTLIBRARIES =
noinst_PROGRAMS =
noinst_DATA =
bin_PROGRAMS =
TESTS =
BUILT_SOURCES =
CLEANFILES =
EXTRA_DIST = .clang-format .clang-tidy LICENSE autogen.sh contrib docs pyproject.toml \
    python/ucx_ipcx.pth python/ucx_ipcx/__init__.py python/ucx_ipcx/launch.py \
    python/ucx_ipcx/preload.py \
    buildlib/wheel/build buildlib/wheel/hook.py buildlib/check-wheel test/wheel

include buildlib/kernel.am
include buildlib/module.am
include buildlib/unity.am
include buildlib/tests.am
include src/Makefile.am
include src/tools/Makefile.am
include test/simcuda/Makefile.am
include test/gtest/support/Makefile.am
include test/gtest/contract/Makefile.am
include test/gtest/unit/Makefile.am
include test/gtest/Makefile.am
include test/apps/Makefile.am
