"""Starts ipcx_info and ipcx_bench with the UCXs that this environment's programs use."""

import ctypes
import json
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, NoReturn

from . import preload

# Where NVIDIA's wheels keep the CUDA runtime, by its major release.
RUNTIMES = {13: "nvidia/cu13/lib/libcudart.so.13", 12: "nvidia/cuda_runtime/lib/libcudart.so.12"}


def installed(relative: str) -> list[Path]:
    return [path for folder in sys.path if (path := Path(folder, relative).absolute()).exists()]


def loads(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


class Ucx(NamedTuple):
    user: str  # Whose programs load it.
    libucp: Path | None  # None for the one in the system's own folders.
    is_from_pip: bool


def libucp_in(folders: Iterable[Path]) -> Path | None:
    for folder in folders:
        for library in (*folder.glob("libucp.so.0"), *folder.glob("libucp-*.so.0*")):
            return library.absolute()
    return None


def nixl_folders() -> list[Path]:
    # NIXL installs a build for each CUDA release, and uses the one that matches PyTorch.
    def lacks_runtime(major: int) -> tuple[bool, bool]:
        return not installed(RUNTIMES[major]), not loads(f"libcudart.so.{major}")

    majors = sorted(RUNTIMES, key=lacks_runtime)
    return [folder for major in majors for folder in installed(f"nixl_cu{major}.libs")]


def other_folders() -> list[Path]:
    folders = [*map(Path, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")))]
    if ucx_info := shutil.which("ucx_info"):
        folders += (Path(ucx_info).resolve().parents[1] / name for name in ("lib", "lib64"))
    return [*folders, Path(sys.prefix, "lib")]


def find_ucxs(tool: str) -> list[Ucx]:
    """Exits if there is none."""
    found: dict[Path, Ucx] = {}
    for user, folders, is_from_pip in (
        ("NIXL", nixl_folders(), True),
        ("UCXX and other users of libucx", installed("libucx/lib"), True),
        ("other programs", other_folders(), False),
    ):
        if libucp := libucp_in(folders):
            found.setdefault(libucp.resolve(), Ucx(user, libucp, is_from_pip))
    if not found and not loads("libucp.so.0"):
        print(
            f"{tool}: no UCX was found. Install NIXL, libucx-cu12 or libucx-cu13 in this "
            "environment, or put a UCX's lib folder on LD_LIBRARY_PATH",
            file=sys.stderr,
        )
        sys.exit(2)
    return [*found.values()] or [Ucx("other programs", None, False)]


def joined(*entries: str | Path | None) -> str:
    return ":".join(str(entry) for entry in entries if entry)


def environment_for(libucp: Path | None) -> dict[str, str]:
    """What a Python program has when it uses that UCX."""
    # NIXL's UCX needs the runtime, and in a program PyTorch has loaded it.
    folders = [path.parent for runtime in RUNTIMES.values() for path in installed(runtime)]
    environment = dict(os.environ)
    if libucp and preload.is_needed(str(libucp.parents[1])):
        # LD_PRELOAD cannot hold a path with spaces.
        module = Path(preload.MODULE)
        folders.append(module.parent)
        environment["LD_PRELOAD"] = joined(os.environ.get("LD_PRELOAD"), module.name)
    environment["LD_LIBRARY_PATH"] = joined(os.environ.get("LD_LIBRARY_PATH"), *folders)
    return environment


def command(tool: str, *arguments: str) -> list[str]:
    return [str(Path(__file__).parent / "bin" / tool), *arguments, *sys.argv[1:]]


def run(words: list[str], environment: dict[str, str]) -> NoReturn:
    os.execve(words[0], words, environment)


def given(*options: str) -> bool:
    return any(argument.partition("=")[0] in options for argument in sys.argv[1:])


def inspect_each(ucxs: list[Ucx]) -> int:
    """Prints a report for each. Returns the worst exit status among those that pip installed."""
    reports, statuses = [], []
    for ucx in ucxs:
        if not given("--json"):
            print(f"==== The UCX of {ucx.user}", flush=True)
        done = subprocess.run(
            command("ipcx_info", "--ucx", str(ucx.libucp)),
            env=environment_for(ucx.libucp),
            stdout=subprocess.PIPE if given("--json") else None,
            check=False,
        )
        if done.returncode < 0:
            print(f"ipcx_info: signal {-done.returncode} with {ucx.libucp}", file=sys.stderr)
        if done.returncode not in (0, 1, 3):
            return 2
        reports.append(done.stdout)
        statuses.append(done.returncode)
    counted = [status for ucx, status in zip(ucxs, statuses, strict=True) if ucx.is_from_pip]
    worst = 1 if 1 in counted else max(counted)
    if given("--json"):
        first, *others = map(json.loads, reports)
        print(json.dumps({**first, "status": worst, "other_ucxs": others}, indent=2))
        return worst
    print("====")
    for ucx, status in zip(ucxs, statuses, strict=True):
        print(f"With the UCX of {ucx.user}, ipcx {'does not work' if status == 1 else 'works'}.")
    return worst


def info() -> NoReturn:
    # Python ignores it, and the tool would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if given("-h", "--help", "--version", "--ucx"):
        run(command("ipcx_info"), environment_for(None))
    ucxs = find_ucxs("ipcx_info")
    if len(ucxs) > 1:
        sys.exit(inspect_each(ucxs))
    libucp = ucxs[0].libucp
    run(command("ipcx_info", *(("--ucx", str(libucp)) if libucp else ())), environment_for(libucp))


def bench() -> NoReturn:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if given("-h", "--help", "--version"):
        run(command("ipcx_bench"), environment_for(None))
    libucp = find_ucxs("ipcx_bench")[0].libucp
    environment = environment_for(libucp)
    environment["LD_LIBRARY_PATH"] = joined(
        libucp and libucp.parent, environment["LD_LIBRARY_PATH"]
    )
    name = libucp.name if libucp else "libucp.so.0"
    environment["LD_PRELOAD"] = joined(environment.get("LD_PRELOAD"), name)
    run(command("ipcx_bench"), environment)
