"""A KV cache on GPU 0, made, filled and checked through the CUDA driver alone."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_int, c_size_t, c_uint8, c_uint64, c_void_p

import numpy as np
from nixl_kv_cases import LAYERS, Request, Shape
from numpy.typing import NDArray

Words = NDArray[np.uint32]
CHUNK_SIZE = 20 << 20  # As in PyTorch's expandable segments.
PIECE_SIZE = 4 << 20  # What a thread fills or checks at a time.


class AllocationProperties(ctypes.Structure):
    _fields_ = [
        ("type", c_int),
        ("handle_types", c_int),
        ("location_type", c_int),
        ("device", c_int),
        ("windows_only", c_void_p),
        ("compression", c_uint8),
        ("rdma_capable", c_uint8),
        ("reserved", c_uint8 * 6),
    ]


class Gpu:
    """Memory that it hands out lasts as long as the process."""

    def __init__(self, largest_block: int) -> None:
        self.driver = ctypes.CDLL("libcuda.so.1")
        self.simulated = hasattr(self.driver, "simcuda_call_count")
        self.context = c_void_p()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", byref(self.context), 0)
        self.call("cuCtxSetCurrent", self.context)
        self.piece_size = max(PIECE_SIZE, largest_block)
        self.buffers = threading.local()
        cores = len(os.sched_getaffinity(0))
        self.threads = ThreadPoolExecutor(min(8, cores), initializer=self.start_thread)

    def call(self, name: str, *arguments: object) -> None:
        if result := getattr(self.driver, name)(*arguments):
            raise RuntimeError(f"{name} failed with {result}")

    def start_thread(self) -> None:
        self.call("cuCtxSetCurrent", self.context)
        pinned = ctypes.POINTER(ctypes.c_uint32)()
        self.call("cuMemAllocHost_v2", byref(pinned), c_size_t(self.piece_size))
        self.buffers.pinned = np.ctypeslib.as_array(pinned, (self.piece_size // 4,))
        self.buffers.scratch = np.empty(self.piece_size // 4, np.uint32)

    def allocate(self, size: int) -> int:
        address = c_uint64()
        self.call("cuMemAlloc_v2", byref(address), c_size_t(size))
        return address.value

    def allocate_in_chunks(self, size: int) -> int:
        size += -size % CHUNK_SIZE
        base, zero = c_uint64(), c_uint64()
        self.call("cuMemAddressReserve", byref(base), c_size_t(size), zero, zero, zero)
        self.map_chunks(base.value, size)
        return base.value

    def replace_chunks(self, base: int, size: int) -> None:
        """As vLLM does when it sleeps and wakes up."""
        for address in range(base, base + size, CHUNK_SIZE):
            self.call("cuMemUnmap", c_uint64(address), c_size_t(CHUNK_SIZE))
        self.map_chunks(base, size + -size % CHUNK_SIZE)

    def map_chunks(self, base: int, size: int) -> None:
        pinned, posix_descriptor, on_device, read_write, rdma_with_vmm = 1, 1, 1, 3, 110
        rdma = c_int()
        self.driver.cuDeviceGetAttribute(byref(rdma), rdma_with_vmm, 0)
        properties = AllocationProperties(
            pinned, posix_descriptor, on_device, rdma_capable=rdma.value
        )
        handle, zero, chunk = c_uint64(), c_uint64(), c_size_t(CHUNK_SIZE)
        for address in range(base, base + size, CHUNK_SIZE):
            self.call("cuMemCreate", byref(handle), chunk, byref(properties), zero)
            self.call("cuMemMap", c_uint64(address), chunk, zero, handle, zero)
            self.call("cuMemRelease", handle)
        access = (c_int * 3)(on_device, 0, read_write)
        self.call("cuMemSetAccess", c_uint64(base), c_size_t(size), access, c_size_t(1))


class Cache:
    """A block holds its tag times a row of odd numbers: two tags differ in every word."""

    def __init__(self, gpu: Gpu, shape: Shape) -> None:
        self.gpu, self.shape = gpu, shape
        self.layer_size = shape.blocks_per_layer * shape.block_size
        if shape.memory == "vmm":
            base = gpu.allocate_in_chunks(LAYERS * self.layer_size)
            self.layers = [base + layer * self.layer_size for layer in range(LAYERS)]
        else:
            self.layers = [gpu.allocate(self.layer_size) for _ in range(LAYERS)]
        self.row = np.random.default_rng(0).integers(1 << 32, size=shape.block_size // 4)
        self.row = self.row.astype(np.uint32) | np.uint32(1)
        count = LAYERS * shape.blocks_per_layer
        self.source_tags = np.arange(1, count + 1, dtype=np.uint32).reshape(LAYERS, -1)
        self.filled = False

    def fill(self) -> None:
        """Makes it a source."""

        def upload(address: int, tags: Words, words: Words) -> None:
            np.multiply(tags[:, None], self.row, out=words)
            host, size = c_void_p(words.ctypes.data), c_size_t(words.nbytes)
            self.gpu.call("cuMemcpyHtoD_v2", c_uint64(address), host, size)

        if not self.filled:
            self.each_piece(upload, self.source_tags)
            self.gpu.call("cuCtxSynchronize")
            self.filled = True

    def sleep_and_wake(self) -> None:
        self.gpu.replace_chunks(self.layers[0], LAYERS * self.layer_size)
        self.filled = False

    def clear(self) -> None:
        """Makes it a destination."""
        self.filled = False
        for address in self.layers:
            self.gpu.call("cuMemsetD8_v2", c_uint64(address), 0, c_size_t(self.layer_size))
        self.gpu.call("cuCtxSynchronize")

    def check(self, requests: list[Request]) -> None:
        """The requests' blocks must have arrived, and all others must still be clear."""

        def compare(address: int, tags: Words, words: Words) -> None:
            host, size = c_void_p(words.ctypes.data), c_size_t(words.nbytes)
            self.gpu.call("cuMemcpyDtoH_v2", host, c_uint64(address), size)
            wanted = self.gpu.buffers.scratch[: words.size].reshape(words.shape)
            np.multiply(tags[:, None], self.row, out=wanted)
            if not np.array_equal(words, wanted):
                block, word = np.argwhere(words != wanted)[0]
                start = address + int(block) * self.shape.block_size
                raise RuntimeError(
                    f"wrong bytes at offset {word * 4} of the block at {start:#x}, which "
                    f"{'a' if tags[block] else 'no'} request names: "
                    f"{words[block, word]:#x} for {wanted[block, word]:#x}"
                )

        tags = np.zeros_like(self.source_tags)
        for request in requests:
            tags[:, request.destination] = self.source_tags[:, request.source]
        self.each_piece(compare, tags)

    def each_piece(self, work: Callable[[int, Words, Words], None], tags: Words) -> None:
        step = self.gpu.piece_size // self.shape.block_size

        def do_layer(address: int, layer_tags: Words) -> None:
            for first in range(0, len(layer_tags), step):
                some = layer_tags[first : first + step]
                words = self.gpu.buffers.pinned[: some.size * self.row.size].reshape(some.size, -1)
                work(address + first * self.shape.block_size, some, words)

        list(self.gpu.threads.map(do_layer, self.layers, tags))
