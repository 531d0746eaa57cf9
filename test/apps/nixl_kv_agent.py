"""One NIXL agent in a process of its own, which nixl_kv.py commands through a socket."""

from __future__ import annotations

import importlib
import importlib.util
import os
import subprocess
import sys
import time
from multiprocessing.connection import Connection, Pipe
from typing import IO, Any

import numpy as np
from nixl_kv_cache import Cache, Gpu
from nixl_kv_cases import LAYERS, Ids, Request, Shape

TIME_LIMIT_S = 120
MATMUL_SIZE = 8192
MATMULS = 400  # Few enough for the driver's queue, so that the loop needs no CPU once it is queued.

# The seconds in make_prepped_xfer, in transfer, and in polling.
Phases = tuple[float, float, float]
Layers = dict[Shape, list[int]]


def import_nixl() -> Any:
    for name in ("nixl", "nixl_cu13", "nixl_cu12"):
        if importlib.util.find_spec(name):
            return importlib.import_module(f"{name}._api")
    raise RuntimeError("Python lacks NIXL")


class Agent:
    def start(self, name: str, threads: int, shapes: list[Shape]) -> tuple[bytes, Layers]:
        self.gpu = Gpu(max(shape.block_size for shape in shapes))
        self.caches = {shape: Cache(self.gpu, shape) for shape in shapes}
        nixl = import_nixl()
        config = nixl.nixl_agent_config(num_threads=threads, capture_telemetry=True)
        self.nixl = nixl.nixl_agent(name, config)
        for cache in self.caches.values():
            regions = [(address, cache.layer_size, 0, "") for address in cache.layers]
            self.nixl.register_memory(regions, "VRAM")
        self.lists: dict[Shape, tuple[Any, Any]] = {}
        layers = {shape: cache.layers for shape, cache in self.caches.items()}
        return self.nixl.get_agent_metadata(), layers

    def simulated(self) -> bool:
        return self.gpu.simulated

    def connect(self, metadata: bytes, layers: Layers) -> None:
        def prepare(owner: str, shape: Shape, addresses: list[int]) -> Any:
            offsets = np.arange(shape.blocks_per_layer) * shape.block_size
            rows = np.zeros((LAYERS * shape.blocks_per_layer, 3), np.uint64)
            rows[:, 0] = (np.array(addresses)[:, None] + offsets).ravel()
            rows[:, 1] = shape.block_size
            return self.nixl.prep_xfer_dlist(owner, rows, "VRAM")

        self.peer = self.nixl.add_remote_agent(metadata)
        for shape, cache in self.caches.items():
            local = prepare("NIXL_INIT_AGENT", shape, cache.layers)
            self.lists[shape] = local, prepare(self.peer, shape, layers[shape])

    def disconnect(self) -> None:
        for local, remote in self.lists.values():
            local.release()
            remote.release()
        self.nixl.remove_remote_agent(self.peer)

    def fill(self, shape: Shape) -> None:
        self.caches[shape].fill()

    def sleep_and_wake(self, shape: Shape) -> None:
        self.caches[shape].sleep_and_wake()

    def clear(self, shape: Shape) -> None:
        self.caches[shape].clear()

    def check(self, shape: Shape, requests: list[Request]) -> None:
        self.caches[shape].check(requests)

    def await_notifications(self, count: int) -> None:
        deadline = time.monotonic() + TIME_LIMIT_S / 2
        seen: list[bytes] = []
        while len(seen) < count and time.monotonic() < deadline:
            for messages in self.nixl.get_new_notifs().values():
                seen += messages
        if sorted(map(int, seen)) != list(range(count)):
            raise RuntimeError(f"{count} requests gave the notifications {seen}")

    def transfer(self, operation: str, shape: Shape, requests: list[Request]) -> list[Phases]:
        return [self.time_request(operation, shape, *numbered) for numbered in enumerate(requests)]

    def time_request(self, operation: str, shape: Shape, number: int, request: Request) -> Phases:
        def in_all_layers(ids: Ids) -> Ids:
            firsts = np.arange(LAYERS, dtype=np.int32) * shape.blocks_per_layer
            return (firsts[:, None] + ids).ravel()

        ours, theirs = in_all_layers(request.source), in_all_layers(request.destination)
        if operation == "READ":
            ours, theirs = theirs, ours
        local, remote = self.lists[shape]
        message = b"%d" % number

        start = time.perf_counter()
        handle = self.nixl.make_prepped_xfer(operation, local, ours, remote, theirs, message)
        made = time.perf_counter()
        state = self.nixl.transfer(handle)
        posted = time.perf_counter()
        deadline = posted + TIME_LIMIT_S / 2
        while state == "PROC" and time.perf_counter() < deadline:
            state = self.nixl.check_xfer_state(handle)
        done = time.perf_counter()
        if state != "DONE":
            raise RuntimeError(f"a {operation} ended as {state}")
        handle.release()
        return made - start, posted - made, done - posted

    def prepare_matmul(self) -> str | None:
        """Returns why the loop cannot run, if so."""
        if self.gpu.simulated:
            return "it needs a GPU"
        try:
            import torch
        except ImportError:
            return "Python lacks torch"
        if not torch.cuda.is_available():
            return "this torch cannot use the GPU"
        self.torch, self.stream = torch, torch.cuda.Stream()
        # Random data would reach the power limit, where the clock wanders by more than is sought.
        self.matrices = torch.zeros(
            (3, MATMUL_SIZE, MATMUL_SIZE), dtype=torch.bfloat16, device="cuda"
        )
        torch.cuda.synchronize()
        return None

    def matmul(self, shape: Shape, requests: list[Request], rate: float) -> tuple[float, int, bool]:
        """Reads at that rate for as long as the loop runs.

        Returns the loop's seconds, the requests made, and whether they kept to the rate.
        """
        start, end = (self.torch.cuda.Event(enable_timing=True) for _ in range(2))
        left, right, product = self.matrices
        with self.torch.cuda.stream(self.stream):
            start.record()
            for _ in range(MATMULS):
                self.torch.mm(left, right, out=product)
            end.record()
        queued, made, punctual = time.monotonic(), 0, True
        while not end.query():
            elapsed = time.monotonic() - queued
            if elapsed > TIME_LIMIT_S / 2:
                raise RuntimeError("the matmul loop does not end")
            if made < len(requests) and elapsed >= made / rate:
                self.time_request("READ", shape, made, requests[made])
                made += 1
                punctual &= time.monotonic() - queued < (made + 1) / rate
            else:
                time.sleep(0.001)
        return start.elapsed_time(end) / 1e3, made, punctual


class AgentProcess:
    """Starts an Agent, and calls its methods."""

    def __init__(self, settings: dict[str, str], errors: IO[str] | None) -> None:
        self.socket, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, __file__, str(theirs.fileno())],
                env=os.environ | settings,
                pass_fds=[theirs.fileno()],
                stderr=errors,
            )

    def send(self, method: str, *arguments: object) -> None:
        self.socket.send((method, arguments))

    def receive(self) -> Any:
        if not self.socket.poll(TIME_LIMIT_S):
            raise RuntimeError(f"an agent gave no answer in {TIME_LIMIT_S} s")
        try:
            return self.socket.recv()
        except EOFError:
            raise RuntimeError("an agent failed") from None

    def call(self, method: str, *arguments: object) -> Any:
        self.send(method, *arguments)
        return self.receive()

    def finish(self) -> None:
        self.socket.close()
        if status := self.process.wait(TIME_LIMIT_S):
            raise RuntimeError(f"an agent ended with {status}")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait(TIME_LIMIT_S)


def serve(socket: Connection) -> None:
    agent = Agent()
    while socket.poll(5 * TIME_LIMIT_S):
        try:
            method, arguments = socket.recv()
        except EOFError:
            return
        try:
            socket.send(getattr(agent, method)(*arguments))
        except Exception:
            # NIXL's destructors can wait for ever for a request that failed.
            sys.excepthook(*sys.exc_info())
            os._exit(1)
    sys.exit("no command came")


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
