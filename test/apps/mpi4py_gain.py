"""Times mpi4py messages between two ranks, over cuda_ipcx and over UCX's built-in cuda_ipc.

It starts mpirun itself. The buffers are CuPy arrays and PyTorch tensors, and their bytes are
checked; "expandable" is PyTorch with expandable segments.
The built-in is given the better of its two settings for get.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from mpi4py_exchange import Allocator, CupyAllocator, TorchAllocator

WINDOW = 32
SIZES = (4 << 10, 64 << 10, 1 << 20)
SAMPLES = 3
SAMPLE_SECONDS = 0.05
TIME_LIMIT_S = 120
LIBRARIES: dict[str, Callable[[int], Allocator]] = {
    "cupy": CupyAllocator,
    "torch": lambda rank: TorchAllocator(rank, expandable=False),
    "expandable": TorchAllocator,
}
CONTENDERS = {
    "cuda_ipcx": {"UCX_CUDA_IPCX_STATS": "y"},
    "get on": {"UCX_CUDA_IPCX_ENABLE": "n", "UCX_CUDA_IPC_ENABLE_GET_ZCOPY": "on"},
    "get off": {"UCX_CUDA_IPCX_ENABLE": "n", "UCX_CUDA_IPC_ENABLE_GET_ZCOPY": "off"},
}


def seconds_per_message(world: Any, messages: list[Any]) -> float:
    from mpi4py import MPI

    post = world.Isend if world.rank == 0 else world.Irecv
    world.Barrier()
    start, windows, goes_on = time.perf_counter(), 0, np.ones(1, dtype=np.uint8)
    while goes_on[0]:
        MPI.Request.Waitall([post([message, MPI.BYTE], 1 - world.rank) for message in messages])
        windows += 1
        goes_on[0] = time.perf_counter() < start + SAMPLE_SECONDS
        world.Bcast(goes_on, root=1)
    return (time.perf_counter() - start) / (windows * WINDOW)


def measure(world: Any, allocator: Allocator, size: int) -> float:
    data = np.random.default_rng(size).integers(1, 256, 2 * WINDOW * size, dtype=np.uint8)
    # Gaps keep a transport from merging neighbours.
    data.reshape(WINDOW, 2, size)[:, 1] = 0
    buffer = allocator.upload(data if world.rank == 0 else np.zeros_like(data))
    messages = [allocator.message(buffer, 2 * slot * size, size) for slot in range(WINDOW)]
    seconds = min(seconds_per_message(world, messages) for _ in range(SAMPLES))
    if not np.array_equal(allocator.download(buffer), data):
        raise RuntimeError(f"wrong bytes in messages of {size}")
    return seconds


def be_a_rank(libraries: list[str]) -> None:
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    allocators = {name: LIBRARIES[name](world.rank) for name in libraries}
    for allocator in allocators.values():
        allocator.upload(np.zeros(1, dtype=np.uint8))
    world.Barrier()
    if world.rank == 0:
        print("ready", flush=True)
        sys.stdin.readline()
    turn = world.Ibarrier()
    while not turn.Test():
        time.sleep(0.01)
    microseconds = {
        f"{name}, {size >> 10} KiB": measure(world, allocator, size) * 1e6
        for name, allocator in allocators.items()
        for size in SIZES
    }
    if world.rank == 0:
        print("result", json.dumps(microseconds), flush=True)


def start(settings: dict[str, str], libraries: list[str]) -> subprocess.Popen[str]:
    command = ["timeout", str(TIME_LIMIT_S), "mpirun", "--oversubscribe"]
    command += ["-n", "2", sys.executable, "-m", "mpi4py", __file__, "--rank", *libraries]
    environment = {"UCX_NET_DEVICES": "lo", "OMPI_MCA_btl": "self", **os.environ, **settings}
    pipe = subprocess.PIPE
    return subprocess.Popen(
        command, env=environment, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, text=True
    )


def await_ready(job: subprocess.Popen[str]) -> None:
    assert job.stdout is not None
    for line in job.stdout:
        if line == "ready\n":
            return
        sys.stderr.write(line)
    sys.exit("the ranks did not start")


def finish(name: str, job: subprocess.Popen[str]) -> dict[str, float]:
    output, _ = job.communicate("go\n")
    lines = [line.split(maxsplit=1) for line in output.splitlines()]
    results = [words[1] for words in lines if words[:1] == ["result"]]
    if job.returncode != 0 or not results:
        sys.exit(f"{output}the run '{name}' failed")
    counters = [words[1].split() for words in lines if words and words[0].startswith("ipcx[")]
    paths = ("legacy_bytes", "vmm_bytes", "proxy_bytes")
    moved = sum(int(value) for key, value in counters if key in paths)
    if name == "cuda_ipcx" and moved == 0:
        sys.exit("cuda_ipcx did not carry the data; ipcx_info says why")
    return dict(json.loads(results[0]))


def compare(libraries: list[str]) -> None:
    # Imports take most of the time, so the jobs start together and then measure in turn.
    with contextlib.ExitStack() as stack:
        jobs = {
            name: stack.enter_context(start(settings, libraries))
            for name, settings in CONTENDERS.items()
        }
        for job in jobs.values():
            await_ready(job)
        results = {name: finish(name, job) for name, job in jobs.items()}
    print(f"Microseconds for each message, {WINDOW} outstanding; all bytes right.")
    print(f"{'':22}{'built-in':>10}{'cuda_ipcx':>11}{'gain':>8}")
    for case, ipcx in results["cuda_ipcx"].items():
        builtin = min(results["get on"][case], results["get off"][case])
        print(f"{case:22}{builtin:10.2f}{ipcx:11.2f}{builtin / ipcx:7.1f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libraries", nargs="+", choices=LIBRARIES)
    parser.add_argument("--rank", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if {"torch", "expandable"} <= set(arguments.libraries):
        parser.error("one process cannot have both of PyTorch's allocators")
    (be_a_rank if arguments.rank else compare)(arguments.libraries)


if __name__ == "__main__":
    main()
