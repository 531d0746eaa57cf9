"""Runs cases in one pair of agents, over one transport."""

from __future__ import annotations

import re
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np
from nixl_kv_agent import AgentProcess, Phases
from nixl_kv_cases import Case, Request

PAUSE_S = 1


@dataclass(frozen=True)
class Contender:
    name: str
    settings: dict[str, str]
    # Whether ipcx must move all bytes or none. With None the counters are left to the user.
    through_ipcx: bool | None
    floor: bool = False


@dataclass(frozen=True)
class Timing:
    first: float
    median: float
    phases: list[float]

    def __str__(self) -> str:
        make, post, poll = (f"{seconds * 1e3:.3f}" for seconds in self.phases)
        median, first = self.median * 1e3, self.first * 1e3
        return f"{median:.3f} ms ({make} + {post} + {poll}), the first {first:.3f} ms"


@dataclass(frozen=True)
class Slowdown:
    share: float
    noise: float
    requests: int
    punctual: bool

    def __str__(self) -> str:
        late = "" if self.punctual else ", behind the rate"
        return f"{self.share:.2%} slower (noise {self.noise:.2%}), {self.requests} requests{late}"


class Pair:
    def __init__(self, initiator: AgentProcess, target: AgentProcess, checked: bool) -> None:
        self.initiator, self.target, self.checked = initiator, target, checked
        self.simulated: bool = initiator.call("simulated")
        self.random = np.random.default_rng(1)
        self.payload: Counter[str] = Counter()

    def ends(self, operation: str) -> tuple[AgentProcess, AgentProcess]:
        """Returns the source and the destination."""
        reads = operation == "READ"
        return (self.target, self.initiator) if reads else (self.initiator, self.target)

    def begin_round(self, case: Case, operation: str, most: int) -> list[Request]:
        if self.checked:
            source, destination = self.ends(operation)
            source.call("fill", case.shape)
            destination.call("clear", case.shape)
        return case.draw_round(self.random, most)

    def end_round(self, case: Case, operation: str, requests: list[Request]) -> None:
        self.target.call("await_notifications", len(requests))
        if self.checked:
            self.ends(operation)[1].call("check", case.shape, requests)
        self.payload[case.shape.memory] += len(requests) * case.blocks * case.shape.block_size

    def requests(self, case: Case, operation: str, count: int) -> list[Phases]:
        samples: list[Phases] = []
        while missing := count - len(samples):
            requests = self.begin_round(case, operation, missing)
            samples += self.initiator.call("transfer", operation, case.shape, requests)
            self.end_round(case, operation, requests)
        return samples

    def time(self, case: Case, operation: str, repeats: int) -> Timing:
        if case.woken:
            self.target.call("sleep_and_wake", case.shape)
        first, *rest = self.requests(case, operation, 3 if case.pauses else 1 + repeats)
        if case.pauses:
            time.sleep(PAUSE_S)
            rest = self.requests(case, operation, repeats)
        elif case.woken:
            rest = rest[-1:]
        phases = [statistics.median(phase) for phase in zip(*rest, strict=True)]
        return Timing(sum(first), statistics.median(map(sum, rest)), phases)

    def disturb_matmul(self, case: Case, rate: float) -> Slowdown | str:
        """Returns the slow-down, or why there is none to measure."""
        if reason := self.initiator.call("prepare_matmul"):
            return str(reason)

        def quiet_loop() -> float:
            return float(self.initiator.call("matmul", case.shape, [], rate)[0])

        # The first read imports the peer's memory, and the first loop loads cuBLAS.
        self.time(case, "READ", 1)
        quiet_loop()
        quiet, shares, total, punctual = [quiet_loop()], [], 0, True
        for _ in range(case.repeats):
            requests = self.begin_round(case, "READ", sys.maxsize)
            seconds, made, in_time = self.initiator.call("matmul", case.shape, requests, rate)
            quiet.append(quiet_loop())
            self.end_round(case, "READ", requests[:made])
            # Against the loops before and after it, as the GPU's speed drifts.
            shares.append(seconds / statistics.mean(quiet[-2:]) - 1)
            total += made
            punctual &= in_time and made < len(requests)
        return Slowdown(statistics.median(shares), max(quiet) / min(quiet) - 1, total, punctual)


def check_counters(contender: Contender, counters: Counter[str], payload: Counter[str]) -> None:
    for memory, size in payload.items():
        # VMM memory goes by proxy until it has been used again.
        moved = counters[f"{memory}_bytes"] + (counters["proxy_bytes"] if memory == "vmm" else 0)
        if contender.through_ipcx and moved < size:
            raise RuntimeError(
                f"ipcx moved {moved} of {size} bytes of {memory} memory; ipcx_info says why"
            )
        if not contender.through_ipcx and moved:
            raise RuntimeError(f"ipcx moved {moved} bytes in the run '{contender.name}'")


@contextmanager
def start_pair(contender: Contender, threads: int, cases: list[Case]) -> Iterator[Pair]:
    counted = contender.through_ipcx is not None
    settings = contender.settings | ({"UCX_CUDA_IPCX_STATS": "y"} if counted else {})
    shapes = list(dict.fromkeys(case.shape for case in cases))
    counters: Counter[str] = Counter()
    with ExitStack() as stack:
        errors = stack.enter_context(tempfile.TemporaryFile("a+", errors="replace"))

        @stack.callback
        def read_errors() -> None:
            errors.seek(0)
            for line in errors:
                if match := re.fullmatch(r"ipcx\[\d+\] (\w+) (\d+)\n", line):
                    counters[match[1]] += int(match[2])
                else:
                    sys.stderr.write(line)

        agents = []
        for name in ("initiator", "target"):
            agents.append(AgentProcess(settings, errors if counted else None))
            stack.callback(agents[-1].kill)
            agents[-1].send("start", name, threads, shapes)
        initiator, target = agents
        initiator.receive()
        initiator.call("connect", *target.receive())
        pair = Pair(initiator, target, checked=not contender.floor)
        yield pair
        initiator.call("disconnect")
        initiator.finish()
        target.finish()
    if counted:
        check_counters(contender, counters, pair.payload)
    if contender.through_ipcx:
        names = ("legacy_transfers", "vmm_transfers", "batches", "fallbacks")
        print("  counters:", ", ".join(f"{name} {counters[name]}" for name in names))
