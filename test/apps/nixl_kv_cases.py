"""The requests that nixl_kv.py makes, and what is expected of each with num_threads=4.

In "neighbours" NIXL merges each layer's blocks. In "expandable" both caches lie in 20 MiB chunks
of VMM, which ipcx has had time to map. In "woken" the target has just replaced those chunks, and
the figure is that of the tenth request with no pause. In "woken-later" it is that after a pause.
"matmul" reads at a fixed rate, and compares the reader's PyTorch loop with that loop alone.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

LAYERS = 40
KIB = 1024
Ids = NDArray[np.int32]


@dataclass(frozen=True)
class Shape:
    """A cache. Its memory is named as in ipcx's counters: legacy (cudaMalloc) or vmm."""

    blocks_per_layer: int
    block_size: int
    memory: str = "legacy"


@dataclass(frozen=True)
class Request:
    """Block ids, which hold for every layer."""

    source: Ids
    destination: Ids


@dataclass(frozen=True)
class Case:
    name: str
    shape: Shape
    blocks: int
    repeats: int
    target: float | None = None
    neighbours: bool = False
    matmul: bool = False
    woken: bool = False
    # Whether the timed requests come after three others and a pause.
    pauses: bool = False
    # The target is a share of that case's rate, where it is otherwise a gain over the built-in.
    relative_to: str | None = None

    @property
    def ids(self) -> int:
        return self.blocks // LAYERS

    def draw_round(self, random: np.random.Generator, most: int) -> list[Request]:
        """Returns requests whose destinations differ, so that one check sees them all."""
        total = self.shape.blocks_per_layer
        count = min(most, total // self.ids)

        def draw() -> Ids:
            if self.neighbours:
                starts = random.permutation(total // self.ids)[:count] * self.ids
                return (starts[:, None] + np.arange(self.ids)).astype(np.int32)
            return random.permutation(total)[: count * self.ids].reshape(count, -1).astype(np.int32)

        return [Request(*ids) for ids in zip(draw(), draw(), strict=True)]


def custom_case(blocks: int, block_size: int) -> Case:
    ids = blocks // LAYERS
    return Case(f"{blocks}x{block_size}", Shape(ids + ids // 4 + 1, block_size), blocks, 3)


_PAGED = Shape(1024, 32 * KIB)
_EXPANDABLE = Shape(1024, 32 * KIB, "vmm")
TABLE = (
    Case("200x32K", _PAGED, 200, 100, 12),
    Case("1000x32K", _PAGED, 1000, 39, 15),
    Case("2000x32K", _PAGED, 2000, 39, 20),
    Case("100000x4K", Shape(3072, 4 * KIB), 100_000, 3, 25),
    Case("100000x32K", Shape(3072, 32 * KIB), 100_000, 3, 22),
    Case("neighbours", _PAGED, 2000, 39, 1.0, neighbours=True),
    Case("expandable", _EXPANDABLE, 2000, 39, 0.9, pauses=True, relative_to="2000x32K"),
    Case("woken", _EXPANDABLE, 2000, 9, 0.9, woken=True, relative_to="expandable"),
    Case(
        "woken-later", _EXPANDABLE, 2000, 9, 0.9, woken=True, pauses=True, relative_to="expandable"
    ),
    Case("matmul", _PAGED, 2000, 3, matmul=True),
)

# NIXL shares a request among its threads from 1,024 blocks on. Blocks of 6 KiB straddle chunks.
CHECK = tuple(
    Case(f"{memory}-{name}", Shape(128, 6 * KIB, memory), blocks, 1, neighbours=neighbours)
    for memory in ("legacy", "vmm")
    for name, blocks, neighbours in (
        ("few", 200, False),
        ("many", 1200, False),
        ("runs", 2000, True),
    )
) + (Case("vmm-woken", Shape(128, 6 * KIB, "vmm"), 200, 3, woken=True),)
