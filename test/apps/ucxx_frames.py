"""Sends frames of GPU memory between two processes through UCXX, as Dask does.

It runs with the environment as it is, checks every byte, and prints the median time of a round. RMM
and --multi need a real GPU.
"""

from __future__ import annotations

import argparse
import asyncio
import statistics
import time
from collections.abc import Awaitable
from ctypes import c_size_t, c_void_p
from typing import Any

import numpy as np
import ucxx
from nixl_kv_agent import TIME_LIMIT_S
from nixl_kv_cache import Gpu, Words
from nixl_remote import Remote

DASKS_TRANSPORTS = "tcp,cuda_copy,cuda_ipc"
TAG = {"tag": 1, "force_tag": True}


class DriverBuffer:
    def __init__(self, address: int, size: int) -> None:
        self.__cuda_array_interface__ = {
            "data": (address, False),
            "shape": (size,),
            "typestr": "|u1",
            "version": 3,
        }


def locate(frame: Any) -> tuple[int, int]:
    """Its address and size. The frames that recv_multi allocates lack RMM's attributes."""
    interface = frame.__cuda_array_interface__
    return interface["data"][0], interface["shape"][0]


def allocate(gpu: Gpu, memory: str, count: int, size: int) -> list[Any]:
    if memory == "driver":
        return [DriverBuffer(gpu.allocate(size), size) for _ in range(count)]
    import rmm

    if memory == "rmm-pool":
        rmm.reinitialize(pool_allocator=True, initial_pool_size=2 << 30)
    else:
        rmm.mr.set_current_device_resource(rmm.mr.CudaAsyncMemoryResource())
    return [rmm.DeviceBuffer(size=size) for _ in range(count)]


class Peer:
    """One end of an endpoint, with its frames."""

    def __init__(self, memory: str, count: int, size: int) -> None:
        self.gpu = Gpu(4)
        self.loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)
        ucxx.init({"TLS": DASKS_TRANSPORTS})
        self.frames = allocate(self.gpu, memory, count, size)
        self.gpu.call("cuCtxSynchronize")  # RMM allocates in a stream for which UCX does not wait.

    def run(self, work: Awaitable[Any]) -> Any:
        return self.loop.run_until_complete(asyncio.wait_for(work, TIME_LIMIT_S))

    def address(self) -> bytes:
        return bytes(ucxx.get_worker_address())

    def connect(self, address: bytes) -> None:
        address = ucxx.get_ucx_address_from_buffer(address)
        self.endpoint = self.run(ucxx.create_endpoint_from_worker_address(address))

    def contents(self, step: int, index: int, size: int) -> Words:
        factor = np.uint32(2 * (step * len(self.frames) + index) + 2654435761)
        return np.arange(1, size // 4 + 1, dtype=np.uint32) * factor

    def copy(self, to: int, source: int, size: int) -> None:
        self.gpu.call("cuMemcpy", c_void_p(to), c_void_p(source), c_size_t(size))
        self.gpu.call("cuCtxSynchronize")

    def fill(self, step: int) -> None:
        for index, (address, size) in enumerate(map(locate, self.frames)):
            words = self.contents(step, index, size)
            self.copy(address, words.ctypes.data, size)

    def check(self, step: int) -> None:
        for index, (address, size) in enumerate(map(locate, self.frames)):
            words = np.empty(size // 4, np.uint32)
            self.copy(words.ctypes.data, address, size)
            if not np.array_equal(words, self.contents(step, index, size)):
                raise RuntimeError(f"wrong bytes arrived in frame {index}")

    def send(self, multi: bool) -> float:
        """Returns the seconds from the receiver's first word to its last."""

        async def work() -> float:
            await self.endpoint.recv(bytearray(1), **TAG)
            start = time.perf_counter()
            if multi:
                await self.endpoint.send_multi(self.frames, **TAG)
            else:
                for frame in self.frames:
                    await self.endpoint.send(frame, **TAG)
            await self.endpoint.recv(bytearray(1), **TAG)
            return time.perf_counter() - start

        return self.run(work())

    def receive(self, multi: bool) -> None:
        async def work() -> None:
            await self.endpoint.send(b"?", **TAG)
            if multi:
                self.frames = await self.endpoint.recv_multi(**TAG)
            else:
                for frame in self.frames:
                    await self.endpoint.recv(frame, **TAG)
            await self.endpoint.send(b"!", **TAG)

        self.run(work())

    def close(self) -> None:
        self.endpoint.abort()
        del self.endpoint
        ucxx.reset()


def connect(sender: Peer, receiver: Remote) -> None:
    sender.connect(receiver.address())
    receiver.connect(sender.address())


def pass_frames(sender: Peer, receiver: Remote, step: int, multi: bool = False) -> float:
    sender.fill(step)
    receiver.post("receive", multi)
    seconds = sender.send(multi)
    receiver.answer()
    receiver.check(step)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memory", choices=("driver", "rmm-pool", "rmm-async"), default="driver")
    parser.add_argument("--frames", type=int, default=100)
    parser.add_argument("--size", type=int, default=64 << 10, help="of a frame, in bytes")
    parser.add_argument("--multi", action="store_true", help="one send_multi, into new frames")
    parser.add_argument("--repeats", type=int, default=5, help="rounds after the first")
    arguments = parser.parse_args()
    if min(arguments.frames, arguments.repeats, arguments.size) < 1 or arguments.size % 4:
        parser.error("each number must be at least 1, and --size a multiple of 4")

    shape = arguments.memory, arguments.frames, arguments.size
    receiver, sender = Remote(Peer, *shape), Peer(*shape)
    connect(sender, receiver)
    steps = range(1 + arguments.repeats)
    times = [pass_frames(sender, receiver, step, arguments.multi) * 1e3 for step in steps]
    receiver.close()
    sender.close()
    receiver.finish()
    figure = f"{statistics.median(times[1:]):.2f} ms, the first {times[0]:.1f} ms"
    print(
        f"{arguments.frames} frames of {arguments.size} bytes in {arguments.memory} memory:",
        end=" ",
    )
    print("right" if sender.gpu.simulated else figure)


if __name__ == "__main__":
    main()
