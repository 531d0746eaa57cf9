"""Starts ipcx_info and ipcx_bench with the UCX that this environment's programs use."""

import ctypes
import os
import shutil
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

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


def ucx_folders() -> Iterator[Path]:
    # NIXL installs a build for each CUDA release, and uses the one that matches PyTorch.
    def lacks_runtime(major: int) -> tuple[bool, bool]:
        return not installed(RUNTIMES[major]), not loads(f"libcudart.so.{major}")

    for major in sorted(RUNTIMES, key=lacks_runtime):
        yield from installed(f"nixl_cu{major}.libs")
    yield from installed("libucx/lib")
    yield from map(Path, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")))
    if ucx_info := shutil.which("ucx_info"):
        yield from (Path(ucx_info).resolve().parents[1] / name for name in ("lib", "lib64"))
    yield Path(sys.prefix, "lib")


def find_libucp(tool: str) -> Path | None:
    """Returns None for the one in the system's own folders."""
    for folder in ucx_folders():
        for library in (*folder.glob("libucp.so.0"), *folder.glob("libucp-*.so.0*")):
            return library.absolute()
    if not loads("libucp.so.0"):
        print(
            f"{tool}: no UCX was found. Install NIXL, libucx-cu12 or libucx-cu13 in this "
            "environment, or put a UCX's lib folder on LD_LIBRARY_PATH",
            file=sys.stderr,
        )
        sys.exit(2)
    return None


def set_path(name: str, *entries: str | Path | None) -> None:
    os.environ[name] = ":".join(str(entry) for entry in entries if entry)


def run(tool: str, *arguments: str) -> NoReturn:
    # NIXL's UCX needs the runtime, and in a program PyTorch has loaded it.
    runtimes = [path.parent for runtime in RUNTIMES.values() for path in installed(runtime)]
    set_path("LD_LIBRARY_PATH", os.environ.get("LD_LIBRARY_PATH"), *runtimes)
    # Python ignores it, and the tool would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(Path(__file__).parent / "bin" / tool, [tool, *arguments, *sys.argv[1:]])


def given(*options: str) -> bool:
    return any(argument.partition("=")[0] in options for argument in sys.argv[1:])


def info() -> NoReturn:
    if not given("-h", "--help", "--version", "--ucx") and (libucp := find_libucp("ipcx_info")):
        run("ipcx_info", "--ucx", str(libucp))
    run("ipcx_info")


def bench() -> NoReturn:
    if not given("-h", "--help", "--version"):
        name = "libucp.so.0"
        if libucp := find_libucp("ipcx_bench"):
            # LD_PRELOAD cannot hold a path with spaces.
            set_path("LD_LIBRARY_PATH", libucp.parent, os.environ.get("LD_LIBRARY_PATH"))
            name = libucp.name
        set_path("LD_PRELOAD", os.environ.get("LD_PRELOAD"), name)
    run("ipcx_bench")
