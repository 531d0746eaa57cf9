"""Sends GPU buffers from a Python library's allocator round a ring of ranks, and checks them.

Run it as: mpirun -n 2 python3 -m mpi4py mpi4py_exchange.py {cupy,torch,cuda.core}
"""

from __future__ import annotations

import argparse
import importlib.util
import os
import sys
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Bytes = NDArray[np.uint8]

KIB = 1024
MIB = 1024 * KIB
GUARD_BYTE = 0xA5
GUARD_SIZE = 256
SKIP_STATUS = 77

# UCX may send less than this through host memory, whichever transports it has.
DIRECT_SIZE = 256 * KIB

# The large ones span several of the 20 MiB chunks of PyTorch's expandable segments.
SIZES = (1, 4 * KIB, DIRECT_SIZE, 3 * MIB + 1, 50 * MIB + 3)


class Allocator(Protocol):
    def upload(self, data: Bytes) -> Any:
        """Returns a new GPU buffer, once the data has landed in it."""

    def download(self, buffer: Any) -> Bytes: ...

    def message(self, buffer: Any, offset: int, size: int) -> Any:
        """Returns a part of the buffer in a form that mpi4py takes."""

    def trim(self) -> None:
        """Gives cached memory back to the driver, so that its addresses get new memory."""


class CupyAllocator:
    def __init__(self, rank: int) -> None:
        import cupy

        self.cupy = cupy
        cupy.cuda.Device(rank % cupy.cuda.runtime.getDeviceCount()).use()

    def upload(self, data: Bytes) -> Any:
        array = self.cupy.asarray(data)
        self.cupy.cuda.get_current_stream().synchronize()
        return array

    def download(self, buffer: Any) -> Bytes:
        data: Bytes = buffer.get()
        return data

    def message(self, buffer: Any, offset: int, size: int) -> Any:
        return buffer[offset : offset + size]

    def trim(self) -> None:
        self.cupy.get_default_memory_pool().free_all_blocks()


class TorchAllocator:
    def __init__(self, rank: int, expandable: bool = True) -> None:
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = f"expandable_segments:{expandable}"
        import torch

        self.torch = torch
        self.expandable = expandable
        torch.cuda.set_device(rank % torch.cuda.device_count())

    def upload(self, data: Bytes) -> Any:
        tensor = self.torch.from_numpy(data).cuda()
        self.torch.cuda.synchronize()
        segments = self.torch.cuda.memory_snapshot()
        if any(segment["is_expandable"] != self.expandable for segment in segments):
            raise RuntimeError("PyTorch did not follow the setting for expandable segments")
        return tensor

    def download(self, buffer: Any) -> Bytes:
        data: Bytes = buffer.cpu().numpy()
        return data

    def message(self, buffer: Any, offset: int, size: int) -> Any:
        return buffer[offset : offset + size]

    def trim(self) -> None:
        self.torch.cuda.empty_cache()


class CudaCoreAllocator:
    def __init__(self, rank: int) -> None:
        from cuda.bindings import driver
        from cuda.core import Device, DeviceMemoryResource, DeviceMemoryResourceOptions

        self.driver = driver
        self.check(driver.cuInit(0))
        (count,) = self.check(driver.cuDeviceGetCount())
        self.device = Device(rank % count)
        self.device.set_current()
        self.stream = self.device.create_stream()
        options = DeviceMemoryResourceOptions(ipc_enabled=True, max_size=1024 * MIB)
        self.pool = DeviceMemoryResource(self.device.device_id, options)

    def check(self, reply: tuple[Any, ...]) -> tuple[Any, ...]:
        if reply[0] != self.driver.CUresult.CUDA_SUCCESS:
            raise RuntimeError(f"a driver call failed: {reply[0]!r}")
        return reply[1:]

    def upload(self, data: Bytes) -> Any:
        buffer = self.pool.allocate(data.nbytes, stream=self.stream)
        self.stream.sync()
        self.check(self.driver.cuMemcpyHtoD(int(buffer.handle), data.ctypes.data, data.nbytes))
        self.device.sync()
        return buffer

    def download(self, buffer: Any) -> Bytes:
        import numpy as np

        data = np.empty(buffer.size, dtype=np.uint8)
        self.check(self.driver.cuMemcpyDtoH(data.ctypes.data, int(buffer.handle), data.nbytes))
        return data

    def message(self, buffer: Any, offset: int, size: int) -> Any:
        from mpi4py import MPI

        # mpi4py 3 knows this class as "memory".
        view = MPI.buffer if hasattr(MPI, "buffer") else MPI.memory
        return view.fromaddress(int(buffer.handle) + offset, size)

    def trim(self) -> None:
        # A pool releases what is free when its stream is synchronised.
        self.stream.sync()


ALLOCATORS = {"cupy": CupyAllocator, "torch": TorchAllocator, "cuda.core": CudaCoreAllocator}


def compose(size: int, offset: int, seed: list[int] | None) -> Bytes:
    """Returns guard bytes with, if there is a seed, a message at the offset."""
    import numpy as np

    data = np.full(size + 3 * GUARD_SIZE, GUARD_BYTE, dtype=np.uint8)
    if seed is not None:
        data[offset : offset + size] = np.frombuffer(
            np.random.default_rng(seed).bytes(size), dtype=np.uint8
        )
    return data


def exchange(allocator: Allocator, size: int, turn: int) -> None:
    import numpy as np
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    following, previous = (world.rank + 1) % world.size, (world.rank - 1) % world.size
    send_offset, receive_offset = GUARD_SIZE + turn, GUARD_SIZE + 7 * turn

    source = allocator.upload(compose(size, send_offset, [size, turn, world.rank]))
    target = allocator.upload(compose(size, receive_offset, None))
    world.Sendrecv(
        sendbuf=[allocator.message(source, send_offset, size), MPI.BYTE],
        dest=following,
        recvbuf=[allocator.message(target, receive_offset, size), MPI.BYTE],
        source=previous,
    )
    wanted = compose(size, receive_offset, [size, turn, previous])
    if not np.array_equal(allocator.download(target), wanted):
        raise RuntimeError(f"rank {world.rank}: wrong bytes in a message of {size}, turn {turn}")


def run(allocator_name: str) -> None:
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    allocator = ALLOCATORS[allocator_name](world.rank)
    turns = 2
    for turn in range(turns):
        for size in SIZES:
            exchange(allocator, size, turn)
        allocator.trim()
    world.Barrier()
    if world.rank == 0:
        payload = turns * world.size * sum(size for size in SIZES if size >= DIRECT_SIZE)
        print(f"payload {payload}\nall bytes right on {world.size} ranks", flush=True)


def is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def probe(allocator_name: str) -> NoReturn:
    missing = [name for name in ("numpy", "mpi4py", allocator_name) if not is_installed(name)]
    if missing:
        print(f"python3 lacks {' and '.join(missing)}")
    sys.exit(SKIP_STATUS if missing else 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("allocator", choices=ALLOCATORS)
    parser.add_argument(
        "--probe", action="store_true", help=f"exit with {SKIP_STATUS} if a package is missing"
    )
    arguments = parser.parse_args()
    if arguments.probe:
        probe(arguments.allocator)
    run(arguments.allocator)


if __name__ == "__main__":
    main()
