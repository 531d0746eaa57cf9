"""Reads a scattered KV cache from one NIXL agent into another, and checks every byte.

With --compare MODULE it runs over UCX's built-in cuda_ipc and over that libuct_ipcx.so.0, and
prints the gain. The agents are two processes that trade metadata through a pipe.
"""

from __future__ import annotations

import argparse
import ctypes
import multiprocessing
import os
import subprocess
import sys
import time
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.uint32]
TIME_LIMIT_S = 120


class DeviceBuffer:
    """Memory on GPU 0, for as long as the process lives."""

    def __init__(self, words: Words) -> None:
        self.driver = ctypes.CDLL("libcuda.so.1")
        self.shape, self.size = words.shape, words.nbytes
        context, self.pointer = ctypes.c_void_p(), ctypes.c_void_p()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        self.call("cuCtxSetCurrent", context)
        self.call("cuMemAlloc_v2", ctypes.byref(self.pointer), ctypes.c_size_t(self.size))
        self.address = self.pointer.value or 0
        self.upload(words)

    def call(self, name: str, *arguments: object) -> None:
        if result := getattr(self.driver, name)(*arguments):
            raise RuntimeError(f"{name} failed with {result}")

    def upload(self, words: Words) -> None:
        host = ctypes.c_void_p(words.ctypes.data)
        self.call("cuMemcpyHtoD_v2", self.pointer, host, ctypes.c_size_t(self.size))
        self.call("cuCtxSynchronize")

    def download(self) -> Words:
        words = np.empty(self.shape, dtype=np.uint32)
        host = ctypes.c_void_p(words.ctypes.data)
        self.call("cuMemcpyDtoH_v2", host, self.pointer, ctypes.c_size_t(self.size))
        return words


def cache_contents(blocks: int, block_size: int) -> Words:
    """Returns a row for each block. No word is zero, and none comes twice."""
    return np.arange(1, blocks * block_size // 4 + 1, dtype=np.uint32).reshape(blocks, -1)


def start_agent(name: str, cache: DeviceBuffer) -> Any:
    from nixl_cu13 import nixl_agent

    agent = nixl_agent(name)
    agent.register_memory([(cache.address, cache.size, 0, "")], "VRAM")
    return agent


def receive(pipe: Connection) -> Any:
    if not pipe.poll(TIME_LIMIT_S):
        raise TimeoutError("the other agent does not answer")
    return pipe.recv()


def serve_cache(pipe: Connection, blocks: int, block_size: int) -> None:
    cache = DeviceBuffer(cache_contents(blocks, block_size))
    agent = start_agent("prefill", cache)
    pipe.send((agent.get_agent_metadata(), cache.address))
    receive(pipe)


def describe_blocks(address: int, blocks: int, block_size: int) -> NDArray[np.uint64]:
    rows = np.zeros((blocks, 3), dtype=np.uint64)
    rows[:, 0] = address + np.arange(blocks, dtype=np.uint64) * np.uint64(block_size)
    rows[:, 1] = block_size
    return rows


def time_transfer(agent: Any, handle: Any) -> float:
    start = time.perf_counter()
    state = agent.transfer(handle)
    while state == "PROC" and time.perf_counter() < start + TIME_LIMIT_S:
        state = agent.check_xfer_state(handle)
    if state != "DONE":
        raise RuntimeError(f"the read ended as {state}")
    return time.perf_counter() - start


def read_cache(pipe: Connection, blocks: int, block_size: int, repeats: int) -> float:
    """Returns the seconds of the fastest read."""
    # A shuffle leaves NIXL no neighbours to merge, as in a paged cache.
    order = np.random.default_rng(1).permutation(blocks).astype(np.int32)
    wanted = cache_contents(blocks, block_size)[order]
    cache = DeviceBuffer(np.zeros_like(wanted))
    agent = start_agent("decode", cache)
    metadata, address = receive(pipe)
    peer = agent.add_remote_agent(metadata)
    local = agent.prep_xfer_dlist("", describe_blocks(cache.address, blocks, block_size), "VRAM")
    remote = agent.prep_xfer_dlist(peer, describe_blocks(address, blocks, block_size), "VRAM")
    handle = agent.make_prepped_xfer(
        "READ", local, np.arange(blocks, dtype=np.int32), remote, order
    )

    seconds = []
    for _ in range(repeats):
        cache.upload(np.zeros_like(wanted))
        seconds.append(time_transfer(agent, handle))
        if not np.array_equal(cache.download(), wanted):
            raise RuntimeError("wrong bytes arrived")
    for resource in (handle, local, remote):
        resource.release()
    agent.remove_remote_agent(peer)
    return min(seconds)


def run(blocks: int, block_size: int, repeats: int) -> None:
    os.environ.setdefault("UCX_NET_DEVICES", "lo")
    os.environ.setdefault("NIXL_LOG_LEVEL", "WARN")
    processes = multiprocessing.get_context("spawn")
    ours, theirs = processes.Pipe()
    server = processes.Process(target=serve_cache, args=(theirs, blocks, block_size), daemon=True)
    server.start()
    theirs.close()
    seconds = read_cache(ours, blocks, block_size, repeats)
    ours.send("done")
    server.join(TIME_LIMIT_S)
    if server.exitcode != 0:
        raise RuntimeError(f"the serving agent ended with {server.exitcode}")
    print(f"payload {blocks * block_size * repeats}\nall bytes right in {blocks} blocks")
    print(f"milliseconds {seconds * 1e3:.3f}")


def measure(arguments: argparse.Namespace, settings: dict[str, str]) -> tuple[float, int]:
    """Returns a fresh run's milliseconds, and the bytes that ipcx moved in it."""
    command = [sys.executable, __file__, f"--blocks={arguments.blocks}"]
    command += [f"--block-size={arguments.block_size}", f"--repeats={arguments.repeats}"]
    result = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{result.stdout}{result.stderr}the run with {settings} failed")
    lines = [line.split() for line in (result.stdout + result.stderr).splitlines()]
    (milliseconds,) = (float(words[1]) for words in lines if words[:1] == ["milliseconds"])
    return milliseconds, sum(int(words[2]) for words in lines if words[1:2] == ["legacy_bytes"])


def compare(arguments: argparse.Namespace) -> None:
    plugin = {"LD_PRELOAD": os.path.abspath(arguments.compare), "UCX_CUDA_IPCX_STATS": "y"}
    ipcx, moved = measure(arguments, plugin)
    if moved < arguments.blocks * arguments.block_size * arguments.repeats:
        sys.exit(f"cuda_ipcx moved only {moved} bytes; ipcx_info --ucx says why")
    print(f"{arguments.blocks} blocks of {arguments.block_size} bytes, all bytes right")
    print(f"cuda_ipcx: {ipcx:.1f} ms", flush=True)
    for get in ("on", "auto") if arguments.defaults else ("on",):
        settings = {"UCX_CUDA_IPCX_ENABLE": "n", "UCX_CUDA_IPC_ENABLE_GET_ZCOPY": get}
        builtin, _ = measure(arguments, settings)
        print(f"built-in, get {get}: {builtin:.1f} ms; gain {builtin / ipcx:.1f}x", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--blocks", type=int, default=100_000)
    parser.add_argument("--block-size", type=int, default=4096, help="in bytes")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--compare", metavar="MODULE")
    parser.add_argument(
        "--defaults", action="store_true", help="also compare with the built-in's default settings"
    )
    arguments = parser.parse_args()
    if min(arguments.blocks, arguments.block_size, arguments.repeats) < 1:
        parser.error("the numbers must be positive")
    if arguments.block_size % 4 != 0 or arguments.blocks * arguments.block_size >= 1 << 34:
        parser.error("a block must be a multiple of 4 bytes, and the cache under 16 GiB")
    if arguments.compare:
        compare(arguments)
    else:
        run(arguments.blocks, arguments.block_size, arguments.repeats)


if __name__ == "__main__":
    main()
