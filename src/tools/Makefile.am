tools_common_sources = \
    src/tools/common/allocation.cc \
    src/tools/common/allocation.h \
    src/tools/common/child.cc \
    src/tools/common/child.h \
    src/tools/common/cleanup.h \
    src/tools/common/device.cc \
    src/tools/common/device.h \
    src/tools/common/driver.cc \
    src/tools/common/driver.h \
    src/tools/common/number.h \
    src/tools/common/progress.h \
    src/tools/common/worker_socket.cc \
    src/tools/common/worker_socket.h

bench_fatbin = src/tools/bench/worker/kernels.fatbin

if HAVE_CLI11
bin_PROGRAMS += src/tools/ipcx_bench
endif

src_tools_ipcx_bench_SOURCES = $(tools_common_sources) \
    src/tools/bench/case.cc \
    src/tools/bench/case.h \
    src/tools/bench/contender.cc \
    src/tools/bench/contender.h \
    src/tools/bench/footprint.cc \
    src/tools/bench/footprint.h \
    src/tools/bench/idleness.cc \
    src/tools/bench/idleness.h \
    src/tools/bench/main.cc \
    src/tools/bench/options.cc \
    src/tools/bench/options.h \
    src/tools/bench/process.cc \
    src/tools/bench/process.h \
    src/tools/bench/protocol.h \
    src/tools/bench/report.cc \
    src/tools/bench/report.h \
    src/tools/bench/row.cc \
    src/tools/bench/row.h \
    src/tools/bench/runner.cc \
    src/tools/bench/runner.h \
    src/tools/bench/scenario/alltoall.cc \
    src/tools/bench/scenario/answered.cc \
    src/tools/bench/scenario/copy.cc \
    src/tools/bench/scenario/flow.cc \
    src/tools/bench/scenario/flow.h \
    src/tools/bench/scenario/halo.cc \
    src/tools/bench/scenario/lifetime.cc \
    src/tools/bench/scenario/pingpong.cc \
    src/tools/bench/scenario/scatter.cc \
    src/tools/bench/scenario/scenario.cc \
    src/tools/bench/scenario/scenario.h \
    src/tools/bench/scenario/stream.cc \
    src/tools/bench/scenario/tensors.cc \
    src/tools/bench/selection.cc \
    src/tools/bench/selection.h \
    src/tools/bench/suites.cc \
    src/tools/bench/suites.h \
    src/tools/bench/team.cc \
    src/tools/bench/team.h \
    src/tools/bench/trial.cc \
    src/tools/bench/trial.h \
    src/tools/bench/units.cc \
    src/tools/bench/units.h \
    src/tools/bench/worker/buffer.cc \
    src/tools/bench/worker/buffer.h \
    src/tools/bench/worker/contents.cc \
    src/tools/bench/worker/contents.h \
    src/tools/bench/worker/kernels.cc \
    src/tools/bench/worker/kernels.h \
    src/tools/bench/worker/link.cc \
    src/tools/bench/worker/link.h \
    src/tools/bench/worker/worker.cc \
    src/tools/bench/worker/worker.h \
    src/tools/bench/workload.cc \
    src/tools/bench/workload.h
src_tools_ipcx_bench_LDADD = src/libipcx.la $(UCX_LDFLAGS) -lucp -lucs -ldl

bench_cppflags = $(CLI11_CFLAGS) -DIPCX_BENCH_FATBIN='"$(bench_fatbin)"'
src/tools/bench/%.o: AM_CPPFLAGS += $(bench_cppflags)

# Only the worker processes' code is timed.
bench_coordinator_objects = $(foreach object,$(src_tools_ipcx_bench_OBJECTS), \
    $(if $(filter src/tools/bench/,$(dir $(object))),$(object)))
$(bench_coordinator_objects): OPTIMIZE = -O0 -g1

bench_kernels_object = src/tools/bench/worker/kernels.o
$(bench_kernels_object): $(bench_fatbin)

CLEANFILES += $(bench_fatbin)
EXTRA_DIST += src/tools/bench/worker/kernels.cu

if HAVE_CLI11
if HAVE_JSON
bin_PROGRAMS += src/tools/ipcx_info
endif
endif

src_tools_ipcx_info_SOURCES = $(tools_common_sources) \
    src/tools/info/findings.h \
    src/tools/info/inspect.cc \
    src/tools/info/inspect.h \
    src/tools/info/locate.cc \
    src/tools/info/locate.h \
    src/tools/info/main.cc \
    src/tools/info/open_mpi.cc \
    src/tools/info/open_mpi.h \
    src/tools/info/process.cc \
    src/tools/info/process.h \
    src/tools/info/protocol.h \
    src/tools/info/report.h \
    src/tools/info/report_json.cc \
    src/tools/info/report_text.cc \
    src/tools/info/text.cc \
    src/tools/info/text.h \
    src/tools/info/transfers.cc \
    src/tools/info/transfers.h \
    src/tools/info/ucp_library.cc \
    src/tools/info/ucp_library.h \
    src/tools/info/worker.cc \
    src/tools/info/worker.h
src_tools_ipcx_info_LDADD = src/libipcx.la

info_cppflags = $(CLI11_CFLAGS) $(JSON_CFLAGS) -DIPCX_MODULE_DIR='"$(moduledir)"' \
    -DIPCX_UCX_LIBDIR='"$(UCX_LIBDIR)"'
src/tools/info/%.o: AM_CPPFLAGS += $(info_cppflags)
src/tools/info/%.o: OPTIMIZE = -O0 -g1
