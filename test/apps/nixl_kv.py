"""Moves a paged KV cache between two NIXL agents as vLLM's connector does, and checks every byte.

It runs over ipcx and over NIXL's built-in cuda_ipc, and prints each gain beside its target.
docs/tools.md has the method, and nixl_kv_cases.py the cases.
"""

from __future__ import annotations

import argparse
import dataclasses
import math
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from nixl_kv_cases import CHECK, LAYERS, TABLE, Case, custom_case
from nixl_kv_run import Contender, Slowdown, Timing, start_pair
from nixl_kv_table import (
    BUILTIN,
    BUILTIN_DEFAULTS,
    IPCX,
    NIXL_FLOOR,
    UCP_FLOOR,
    Results,
    print_table,
)


def prepended(variable: str, path: Path) -> dict[str, str]:
    return {variable: ":".join(filter(None, (str(path), os.environ.get(variable))))}


def build_floor(folder: Path, macro: str) -> Path:
    source, library = Path(__file__).parent / "support/nixl_floor.c", folder / f"{macro}.so"
    compiler = shlex.split(os.environ.get("CC", "cc"))
    options = ["-O2", "-shared", "-fPIC", f"-D{macro}", "-o", str(library)]
    subprocess.run([*compiler, *options, str(source), "-ldl"], check=True, timeout=60)
    return library


def choose_contenders(arguments: argparse.Namespace, folder: Path) -> list[Contender]:
    plugin = {}
    if arguments.compare:
        # UCX wants the ending of its own libraries, which is longer in a wheel.
        for ending in ("0", "0.0.0"):
            (folder / f"libuct_ipcx.so.{ending}").symlink_to(arguments.compare.resolve())
        plugin = prepended("UCX_PLUGIN_PATH", folder)
    elif arguments.check:
        return [Contender("the environment as it is", {}, None)]

    contenders = [Contender(IPCX, plugin, True)]
    if not (arguments.check or arguments.no_builtin):
        for name, get in [(BUILTIN, "on")] + [(BUILTIN_DEFAULTS, "auto")] * arguments.defaults:
            settings = {"UCX_CUDA_IPCX_ENABLE": "n", "UCX_CUDA_IPC_ENABLE_GET_ZCOPY": get}
            contenders.append(Contender(name, plugin | settings, False))
    if arguments.floors:
        for name, macro in ((NIXL_FLOOR, "SKIP_UCP"), (UCP_FLOOR, "SKIP_TRANSPORT")):
            settings = prepended("LD_PRELOAD", build_floor(folder, macro))
            contenders.append(Contender(name, plugin | settings, False, floor=True))
    return contenders


def choose_cases(arguments: argparse.Namespace) -> list[Case]:
    if arguments.blocks or arguments.block_size:
        cases = [custom_case(arguments.blocks or 100_000, arguments.block_size or 4096)]
    else:
        known = CHECK if arguments.check else TABLE
        chosen = [case for case in known if arguments.cases.search(case.name)]
        if not chosen:
            raise RuntimeError(f"--cases matches none of {', '.join(c.name for c in known)}")
        # A case comes after the one that it is relative to.
        for case in reversed(known):
            if any(other.relative_to == case.name for other in chosen):
                chosen.append(case)
        cases = [case for case in known if case in chosen]
    return [dataclasses.replace(case, repeats=arguments.repeats or case.repeats) for case in cases]


def run(
    arguments: argparse.Namespace,
    contender: Contender,
    threads: int,
    cases: list[Case],
    results: Results,
) -> None:
    if contender.floor or threads != arguments.threads[0]:
        cases = [case for case in cases if not case.matmul]
    if contender.through_ipcx is False:
        cases = [case for case in cases if not case.relative_to]
    # Reads first, so that each source is filled once. PyTorch comes last and disturbs no other row.
    steps = [(case, op) for op in arguments.operations for case in cases if not case.matmul]
    steps += [(case, "READ") for case in cases if case.matmul and "READ" in arguments.operations]
    if not steps:
        return

    print(f"== {contender.name}, num_threads={threads}")
    measured: dict[tuple[str, str], Timing | Slowdown] = {}
    with start_pair(contender, threads, cases) as pair:
        for case, operation in steps:
            result: Timing | Slowdown | str
            if case.matmul:
                result = pair.disturb_matmul(case, arguments.request_rate)
            else:
                result = pair.time(case, operation, case.repeats)
            if isinstance(result, str):
                text = f"skipped: {result}"
            elif pair.simulated or arguments.check:
                text = "ran" if contender.floor else f"all bytes right in {case.blocks} blocks"
            else:
                text, measured[case.name, operation] = str(result), result
            print(f"  {case.name} {operation.lower()}: {text}")
    if arguments.check:
        for memory, size in pair.payload.items():
            print(f"payload {size} {memory}")
    elif pair.simulated:
        print("  simcuda gives no figure")
    # Only now have the counters shown who moved the bytes.
    for key, value in measured.items():
        results.setdefault(key, {})[contender.name] = value


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError
    return int(text)


def thread_counts(text: str) -> list[int]:
    counts = [int(word) for word in text.split(",")]
    if min(counts) < 0:
        raise ValueError
    return list(dict.fromkeys(counts))


def pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--compare", type=Path, metavar="MODULE", help="load ipcx from this file")
    add("--check", action="store_true", help="only check bytes, in small cases")
    add("--cases", type=pattern, default="", metavar="REGEX", help="of the cases' names")
    add("--threads", type=thread_counts, default="4,0", help="values of num_threads (4,0)")
    add("--only", choices=("read", "write"))
    add("--repeats", type=positive, help="requests after the first")
    add("--floors", action="store_true", help="split the time into NIXL, UCP and ipcx")
    add("--no-builtin", action="store_true", help="leave out the built-in")
    add("--defaults", action="store_true", help="also run the built-in with get on auto")
    add("--request-rate", type=float, default=20, help="a second, beside the matmul loop (20)")
    add("--blocks", type=positive, help="run one case of this many blocks (100000)")
    add("--block-size", type=positive, help="run one case with blocks of this many bytes (4096)")
    arguments = parser.parse_args()
    arguments.operations = [arguments.only.upper()] if arguments.only else ["READ", "WRITE"]
    if (arguments.blocks or 0) % LAYERS or (arguments.block_size or 0) % 4:
        parser.error(f"--blocks must be a multiple of {LAYERS}, and --block-size of 4")
    if not 0 < arguments.request_rate < math.inf:
        parser.error("--request-rate must be positive")
    if arguments.compare and not arguments.compare.is_file():
        parser.error(f"{arguments.compare} is not a file")
    if arguments.defaults and (arguments.check or arguments.no_builtin):
        parser.error("--defaults needs the built-in's run")
    if arguments.check and arguments.floors:
        parser.error("--floors checks no bytes, so it does not go with --check")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    sys.stdout.reconfigure(line_buffering=True)
    os.environ.setdefault("UCX_NET_DEVICES", "lo")
    os.environ.setdefault("NIXL_LOG_LEVEL", "WARN")
    cases = choose_cases(arguments)
    with tempfile.TemporaryDirectory() as folder:
        contenders = choose_contenders(arguments, Path(folder))
        for threads in arguments.threads:
            results: Results = {}
            try:
                for contender in contenders:
                    run(arguments, contender, threads, cases, results)
            finally:
                print_table(threads, cases, results)


if __name__ == "__main__":
    try:
        main()
    except (RuntimeError, OSError, subprocess.SubprocessError) as error:
        sys.exit(f"nixl_kv.py: {error}")
