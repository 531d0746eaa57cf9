if HAVE_MPI
noinst_PROGRAMS += test/apps/mpi_exchange
endif

test_apps_mpi_exchange_SOURCES = test/apps/mpi_exchange.c
test_apps_mpi_exchange_CPPFLAGS = $(CUDA_CPPFLAGS) $(MPI_CPPFLAGS)
test_apps_mpi_exchange_LDADD = $(MPI_LIBS) $(CUDA_DRIVER_LIBS)

app_tests = \
    test/apps/bench_core.sh \
    test/apps/bench_custom.sh \
    test/apps/bench_host.sh \
    test/apps/bench_memory.sh \
    test/apps/bench_options.sh \
    test/apps/bench_programs.sh \
    test/apps/info.sh \
    test/apps/info_faults.sh \
    test/apps/loading.sh \
    test/apps/mpi.sh \
    test/apps/perftest_modes.sh \
    test/apps/perftest_ucp.sh \
    test/apps/perftest_uct.sh \
    test/apps/python_cuda_core.sh \
    test/apps/python_cupy.sh \
    test/apps/python_torch.sh

TESTS += $(app_tests)
EXTRA_DIST += $(app_tests) test/apps/mpi4py_exchange.py test/apps/mpi4py_gain.py \
    test/apps/nixl_decode.py \
    test/apps/nixl_kv.py test/apps/nixl_kv_agent.py test/apps/nixl_kv_cache.py \
    test/apps/nixl_kv_cases.py test/apps/nixl_kv_run.py test/apps/nixl_kv_table.py \
    test/apps/nixl_offload.py test/apps/nixl_remote.py test/apps/nixl_weights.py \
    test/apps/perftest_matrix.sh test/apps/qualify.sh test/apps/support \
    test/apps/two_ucxs.py test/apps/ucxx_frames.py test/apps/vllm_engine.py test/apps/vllm_pd.py
