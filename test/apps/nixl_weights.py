"""Passes a model's weights from a trainer to an engine through NIXL, as after each training step.

The tensors lie in new VMM chunks of 20 MiB, as in PyTorch's expandable segments. A round registers
them, reads each once, and deregisters them. It runs with the environment as it is, checks every
byte, and prints the median time of a round. With --torch, PyTorch's own CUDA IPC does the same.
"""

from __future__ import annotations

import argparse
import os
import statistics
import time
from collections.abc import Callable
from ctypes import c_size_t, c_void_p
from typing import Any

import numpy as np
from nixl_kv_agent import TIME_LIMIT_S, import_nixl
from nixl_kv_cache import Gpu, Words
from nixl_remote import Remote

ALIGNMENT = 512  # As PyTorch's allocator has it.
Tensors = list[tuple[int, int, int]]  # Address, size and device.
Recipe = tuple[Callable[..., Any], tuple[Any, ...]]  # What rebuilds a tensor in another process.


class Model:
    """An agent, with room for the tensors."""

    def __init__(self, name: str, count: int, size: int) -> None:
        self.gpu = Gpu(ALIGNMENT)
        nixl = import_nixl()
        self.agent = nixl.nixl_agent(name, nixl.nixl_agent_config())
        self.size = count * size
        self.base = self.gpu.allocate_in_chunks(self.size)
        self.tensors = [(self.base + index * size, size, 0) for index in range(count)]

    def weights(self, step: int) -> Words:
        return np.arange(self.size // 4, dtype=np.uint32) * np.uint32(2 * step + 2654435761)

    def copy(self, to: int, source: int) -> None:
        self.gpu.call("cuMemcpy", c_void_p(to), c_void_p(source), c_size_t(self.size))
        self.gpu.call("cuCtxSynchronize")

    def train(self, step: int) -> None:
        self.gpu.replace_chunks(self.base, self.size)
        weights = self.weights(step)
        self.copy(self.base, weights.ctypes.data)

    def register(self) -> tuple[bytes, Tensors]:
        self.registered = self.agent.register_memory([(*each, "") for each in self.tensors], "VRAM")
        return self.agent.get_agent_metadata(), self.tensors

    def deregister(self) -> None:
        self.agent.deregister_memory(self.registered)

    def read(self, metadata: bytes, tensors: Tensors) -> None:
        peer = self.agent.add_remote_agent(metadata)
        ours, theirs = (self.agent.get_xfer_descs(each, "VRAM") for each in (self.tensors, tensors))
        handle = self.agent.initialize_xfer("READ", ours, theirs, peer)
        state = self.agent.transfer(handle)
        deadline = time.monotonic() + TIME_LIMIT_S
        while state == "PROC" and time.monotonic() < deadline:
            state = self.agent.check_xfer_state(handle)
        if state != "DONE":
            raise RuntimeError(f"a read ended as {state}")
        handle.release()
        self.agent.remove_remote_agent(peer)

    def download(self) -> Words:
        words = np.empty(self.size // 4, np.uint32)
        self.copy(words.ctypes.data, self.base)
        return words

    def check(self, step: int) -> None:
        if not np.array_equal(self.download(), self.weights(step)):
            raise RuntimeError("wrong bytes arrived")


class TorchModel(Model):
    """The rival, without NIXL. PyTorch can share only what its own allocator gave."""

    def __init__(self, _name: str, count: int, size: int) -> None:
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
        import torch

        self.torch, self.gpu, self.count, self.size = torch, Gpu(ALIGNMENT), count, count * size
        self.tensors = [torch.zeros(size, dtype=torch.uint8, device="cuda") for _ in range(count)]

    def train(self, step: int) -> None:
        self.tensors.clear()
        self.torch.cuda.ipc_collect()
        self.torch.cuda.empty_cache()
        parts = np.split(self.weights(step).view(np.uint8), self.count)
        self.tensors = [self.torch.from_numpy(part).cuda() for part in parts]
        self.torch.cuda.synchronize()

    def register(self) -> list[Recipe]:
        from torch.multiprocessing.reductions import reduce_tensor

        return [reduce_tensor(tensor) for tensor in self.tensors]

    def deregister(self) -> None:
        """The reader has let go already."""

    def read(self, *recipes: Recipe) -> None:
        # All at once, so that the tensors of a chunk share one mapping.
        sources = [rebuild(*arguments) for rebuild, arguments in recipes]
        for tensor, source in zip(self.tensors, sources, strict=True):
            tensor.copy_(source)
        self.torch.cuda.synchronize()

    def download(self) -> Words:
        return np.concatenate([tensor.cpu().numpy() for tensor in self.tensors]).view(np.uint32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tensors", type=int, default=290)
    parser.add_argument("--bytes", type=int, default=10**9, help="of all tensors together")
    parser.add_argument("--repeats", type=int, default=5, help="rounds after the first")
    parser.add_argument("--torch", action="store_true", help="not NIXL; needs PyTorch and a GPU")
    arguments = parser.parse_args()
    if min(arguments.tensors, arguments.repeats) < 1 or arguments.bytes < arguments.tensors:
        parser.error("--tensors and --repeats must be at least 1, and each tensor needs a byte")
    size = arguments.bytes // arguments.tensors
    size += -size % ALIGNMENT

    model = TorchModel if arguments.torch else Model
    trainer = Remote(model, "trainer", arguments.tensors, size)
    engine = model("engine", arguments.tensors, size)
    if not arguments.torch:
        engine.register()
    times = []
    for step in range(1 + arguments.repeats):
        trainer.train(step)
        start = time.perf_counter()
        engine.read(*trainer.register())
        trainer.deregister()
        times.append(time.perf_counter() - start)
        engine.check(step)
    trainer.finish()
    median, first = statistics.median(times[1:]) * 1e3, times[0] * 1e3
    figure = "right" if engine.gpu.simulated else f"{median:.1f} ms, the first {first:.1f} ms"
    print(f"{arguments.tensors} tensors of {size} bytes: {figure}")


if __name__ == "__main__":
    main()
