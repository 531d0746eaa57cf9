"""Measures what a decode loop loses while NIXL moves scattered blocks to and from pinned memory.

A step of the loop is a CUDA graph of bf16 products of 64 x 8192 x 8192, and the GPU times each one.
The program runs with the environment as it is, and checks every byte. It needs PyTorch.
"""

from __future__ import annotations

import argparse
import itertools
import time
from collections.abc import Callable

import numpy as np
import torch
from nixl_offload import BLOCK, Request, Side
from numpy.typing import NDArray

PRODUCTS = 36
PERIOD_S = 0.05


class Decoder:
    def __init__(self) -> None:
        like = {"dtype": torch.bfloat16, "device": "cuda"}
        # Several matrices, so that none stays in the GPU's cache.
        self.weights = [torch.randn(8192, 8192, **like) for _ in range(4)]
        self.tokens = torch.randn(64, 8192, **like)
        self.stream, self.graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        self.step()
        with torch.cuda.graph(self.graph):
            self.step()

    def step(self) -> None:
        for weights in itertools.islice(itertools.cycle(self.weights), PRODUCTS):
            self.tokens @ weights

    def run(self, steps: int, meanwhile: Callable[[], object]) -> NDArray[np.float64]:
        """Calls `meanwhile` until the steps have ended, and returns each one's milliseconds."""
        events = [torch.cuda.Event(enable_timing=True) for _ in range(steps + 1)]
        with torch.cuda.stream(self.stream):
            events[0].record()
            for event in events[1:]:
                self.graph.replay()
                event.record()
        while not events[-1].query():
            meanwhile()
        return np.array([first.elapsed_time(last) for first, last in itertools.pairwise(events)])


def measure(decoder: Decoder, request: Request, gigabytes: float, rounds: int) -> str:
    """The three loads take turns, so that a drift of the GPU's clock affects them alike."""
    steps = 150  # Few enough that no launch waits for room in the stream.
    times: list[float] = []

    def now_and_then() -> None:
        time.sleep(max(PERIOD_S - request.run(), 0))

    loads = (lambda: time.sleep(0.001), now_and_then, lambda: times.append(request.run()))
    turns = [[decoder.run(steps, load) for load in loads] for _ in range(rounds)]
    alone, seldom, flooded = (np.concatenate(each) for each in zip(*turns, strict=True))
    moved = gigabytes * len(times)
    return (
        f"{moved / sum(times):.1f} GB/s, {(flooded.sum() - alone.sum()) / moved:.2f} ms lost for "
        f"each GB; a step's 97th percentile is {np.percentile(seldom, 97):.3f} ms beside a request "
        f"every {PERIOD_S * 1e3:.0f} ms, and {np.percentile(alone, 97):.3f} ms alone"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=4)
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")

    blocks = 2000
    decoder, own = Decoder(), Side("decoder", blocks, progress_thread=False)
    ends = ("VRAM", own.locals["VRAM"]), ("DRAM", own.targets["DRAM"])
    for block, operation in itertools.product((BLOCK, 4 << 10), ("WRITE", "READ")):
        request = Request(own, own, "decoder", operation, *ends, block)
        # The first transfers of pinned memory go through the CPU, until the driver is patched.
        for _ in range(5):
            request.run()
            time.sleep(PERIOD_S)
        figures = measure(decoder, request, blocks * BLOCK / 1e9, arguments.rounds)
        request.check_and_release()
        way = "to the host" if operation == "WRITE" else "from the host"
        print(f"{block >> 10} KiB blocks {way}: {figures}", flush=True)


if __name__ == "__main__":
    main()
