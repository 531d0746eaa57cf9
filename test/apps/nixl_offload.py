"""Moves 2,000 scattered blocks of 32 KiB through NIXL, between a GPU and host memory or a GPU.

Each cache has 40 layers, which are allocated and registered one by one. The target is the agent
itself, or an agent in another process. The program runs with the environment as it is, checks
every byte, and prints each request's median time.
"""

from __future__ import annotations

import argparse
import math
import statistics
import time
from ctypes import byref, c_size_t, c_uint64, c_void_p

import numpy as np
from nixl_kv_agent import TIME_LIMIT_S, import_nixl
from nixl_kv_cache import Gpu, Words
from nixl_kv_cases import LAYERS
from nixl_remote import Remote

BLOCK = 32 << 10
KINDS = ("VRAM", "DRAM")
# The address of each layer of a cache.
Layers = list[int]
# A cache's kind of memory and its layers.
Buffer = tuple[str, Layers]


class Side:
    """An agent, with two caches of each kind. DRAM is pinned."""

    def __init__(self, name: str, blocks: int, progress_thread: bool) -> None:
        self.size = 2 * blocks * BLOCK
        self.layers = math.gcd(blocks, LAYERS)
        self.layer_size = self.size // self.layers
        self.gpu = Gpu(BLOCK)
        nixl = import_nixl()
        config = nixl.nixl_agent_config(progress_thread, num_threads=4 if progress_thread else 0)
        self.agent = nixl.nixl_agent(name, config)
        self.locals, self.targets = (
            {kind: [self.allocate(kind) for _ in range(self.layers)] for kind in KINDS}
            for _ in "lt"
        )

    def allocate(self, kind: str) -> int:
        address = c_uint64()
        call = "cuMemAlloc_v2" if kind == "VRAM" else "cuMemAllocHost_v2"
        self.gpu.call(call, byref(address), c_size_t(self.layer_size))
        self.agent.register_memory([(address.value, self.layer_size, 0, "")], kind)
        return address.value

    def copy(self, targets: Layers, sources: Layers) -> None:
        for to, source in zip(targets, sources, strict=True):
            self.gpu.call("cuMemcpy", c_void_p(to), c_void_p(source), c_size_t(self.layer_size))
        self.gpu.call("cuCtxSynchronize")

    def layers_of(self, words: Words) -> Layers:
        return [words.ctypes.data + layer * self.layer_size for layer in range(self.layers)]

    def fill(self, cache: Layers, seed: int) -> None:
        words = pattern(self.size, seed)
        self.copy(cache, self.layers_of(words))

    def read(self, cache: Layers) -> Words:
        words = np.empty((self.size // BLOCK, BLOCK // 4), np.uint32)
        self.copy(self.layers_of(words), cache)
        return words

    def holds(self, cache: Layers, places: Words, sources: Words) -> bool:
        shape = (2 * len(places), -1)
        expected = pattern(self.size, 0).reshape(shape)
        expected[places] = pattern(self.size, 1).reshape(shape)[sources]
        return bool((self.read(cache).reshape(shape) == expected).all())

    def describe(self) -> tuple[bytes, dict[str, Layers]]:
        return self.agent.get_agent_metadata(), self.targets

    def await_notification(self) -> None:
        """Makes progress calls meanwhile, which a peer's flush of UCX's TCP lane needs."""
        deadline = time.monotonic() + TIME_LIMIT_S
        while not self.agent.get_new_notifs():
            if time.monotonic() > deadline:
                raise RuntimeError("no notification came")


def pattern(size: int, seed: int) -> Words:
    words = np.arange(size // 4, dtype=np.uint32) * np.uint32(2 * seed + 2654435761)
    return words.reshape(-1, BLOCK // 4)


class Request:
    """Moves half of each layer's blocks, in a shuffled order, each time that it is posted."""

    def __init__(
        self,
        own: Side,
        other: Side | Remote,
        peer: str | bytes,
        operation: str,
        local: Buffer,
        remote: Buffer,
        block: int = BLOCK,
    ) -> None:
        self.agent, self.operation = own.agent, operation
        count = own.layer_size // block
        random = np.random.default_rng(1)
        firsts = np.arange(own.layers) * count
        ours, theirs = (
            np.add.outer(firsts, random.permutation(count)[: count // 2]).ravel().astype(np.int32)
            for _ in range(2)
        )
        self.sides = []
        for owner, (kind, layers), places in (
            ("NIXL_INIT_AGENT", local, ours),
            (peer, remote, theirs),
        ):
            rows = np.zeros((own.layers * count, 3), np.uint64)
            rows[:, 0], rows[:, 1] = np.add.outer(layers, np.arange(count) * block).ravel(), block
            self.sides += [own.agent.prep_xfer_dlist(owner, rows, kind), places]
        writes = operation == "WRITE"
        own.fill(local[1], int(writes))
        other.fill(remote[1], int(not writes))
        self.target = other if writes else own
        self.expected = (remote[1], theirs, ours) if writes else (local[1], ours, theirs)

    def run(self, notification: bytes = b"") -> float:
        """Returns the seconds from the posting to the end."""
        start = time.perf_counter()
        handle = self.agent.make_prepped_xfer(self.operation, *self.sides)
        state = self.agent.transfer(handle, notification)
        while state == "PROC" and time.perf_counter() < start + TIME_LIMIT_S:
            state = self.agent.check_xfer_state(handle)
        seconds = time.perf_counter() - start
        if state != "DONE":
            raise RuntimeError(f"a {self.operation} ended as {state}")
        handle.release()
        return seconds

    def check_and_release(self) -> None:
        for each in self.sides[::2]:
            each.release()
        if not self.target.holds(*self.expected):
            raise RuntimeError("wrong bytes arrived")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--blocks", type=int, default=2000)
    parser.add_argument("--repeats", type=int, default=15)
    parser.add_argument("--no-progress-thread", action="store_true", help="in either agent")
    arguments = parser.parse_args()
    if arguments.blocks < 1 or arguments.repeats < 1:
        parser.error("--blocks and --repeats must be at least 1")

    remote = Remote(Side, "target", arguments.blocks, not arguments.no_progress_thread)
    own = Side("initiator", arguments.blocks, not arguments.no_progress_thread)
    metadata, targets = remote.describe()
    for where, other, peer, buffers in (
        ("one process", own, "initiator", own.targets),
        ("two processes", remote, own.agent.add_remote_agent(metadata), targets),
    ):
        for ours, theirs in (("VRAM", "DRAM"), ("DRAM", "VRAM"), ("VRAM", "VRAM")):
            ends = (ours, own.locals[ours]), (theirs, buffers[theirs])
            for operation in ("WRITE", "READ"):
                request = Request(own, other, peer, operation, *ends)
                target_polls = other is remote and arguments.no_progress_thread
                if target_polls:
                    remote.post("await_notification")
                request.run()
                seconds = statistics.median(request.run() for _ in range(arguments.repeats))
                if target_polls:
                    request.run(b"done")
                    remote.answer()
                request.check_and_release()
                figure = "right" if own.gpu.simulated else f"{seconds * 1e3:.3f} ms"
                print(f"{where}, {operation}, own {ours}, target's {theirs}: {figure}", flush=True)
    remote.finish()


if __name__ == "__main__":
    main()
