"""Hatchling's build hook: puts the Autotools build's module and tools into the wheel.

IPCX_WHEEL_FROM names a build folder that has them already.
"""

import contextlib
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.builders.wheel import WheelBuilderConfig

# UCX looks for the ending that its own library was loaded by: .so under libucx, and .so.0.0.0
# under NIXL. A wheel cannot hold links.
FILES = {
    "lib/ucx/libuct_ipcx.so": "lib/ucx/libuct_ipcx.so.0",
    "lib/ucx/libuct_ipcx.so.0": "lib/ucx/libuct_ipcx.so.0",
    "lib/ucx/libuct_ipcx.so.0.0.0": "lib/ucx/libuct_ipcx.so.0",
    "bin/ipcx_info": "src/tools/ipcx_info",
    "bin/ipcx_bench": "src/tools/ipcx_bench",
}


def copy_portably(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)
    subprocess.run(["strip", "--strip-debug", target], check=True)
    subprocess.run(["patchelf", "--remove-rpath", target], check=True)
    # NIXL renames these. The launcher preloads them under the names that it finds.
    for library in ("libucp.so.0", "libucs.so.0"):
        subprocess.run(["patchelf", "--remove-needed", library, target], check=True)


def tell_terminal(text: str) -> None:
    """pip shows a build's output only if it fails, so progress has to go around pip."""
    with contextlib.suppress(OSError), open("/dev/tty", "w") as terminal:
        print(f"\r\x1b[K  ucx-ipcx: {text} ", end="", file=terminal)


def build(root: Path, folder: str) -> None:
    sources = len([*root.glob("src/**/*.cc")])
    compiled = 0
    with subprocess.Popen(
        [root / "buildlib/wheel/build", folder], stderr=subprocess.PIPE, text=True, errors="replace"
    ) as builder:
        assert builder.stderr
        for line in builder.stderr:
            print(line, end="", file=sys.stderr, flush=True)
            if stage := re.match(r"build: (.*) in(to)? /", line):
                tell_terminal(stage[1])
            elif line.startswith("  CXX "):
                compiled += 1
                tell_terminal(f"compiling file {compiled} of {sources}")
    if builder.returncode != 0:
        raise RuntimeError("the build failed, as it says above")


class AutotoolsHook(BuildHookInterface[WheelBuilderConfig]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise RuntimeError("ucx-ipcx has no editable install; contrib/run uses a build folder")
        folder = os.environ.get("IPCX_WHEEL_FROM")
        if not folder:
            folder = f"{self.root}/build-wheel"
            build(Path(self.root), folder)

        self.staged = tempfile.TemporaryDirectory()
        for target, source in FILES.items():
            copy_portably(Path(folder, source), Path(self.staged.name, target))
        build_data["force_include"][self.staged.name] = "ucx_ipcx"
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.staged.cleanup()
