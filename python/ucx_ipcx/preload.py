"""Loads ipcx for the UCX of a `libucx` wheel before 1.22, which looks for no plugins."""

import ctypes
import os
import warnings
from importlib.machinery import PathFinder

from . import MODULE_DIR

MODULE = os.path.join(MODULE_DIR, "libuct_ipcx.so.0")


def is_needed(libucx: str) -> bool:
    """Whether the `libucx` package in that folder needs ipcx preloaded, and has none yet."""
    if "libuct_ipcx" in os.environ.get("LD_PRELOAD", ""):
        return False
    for name in ("VERSION.txt", "VERSION"):
        if os.path.exists(path := os.path.join(libucx, name)):
            with open(path) as file:
                return tuple(map(int, file.read().split(".")[:2])) < (1, 22)
    return False


def before_libucx() -> None:
    """ucx_ipcx.pth calls this whenever Python looks for the package `libucx`."""
    spec = PathFinder.find_spec("libucx")
    try:
        if spec and spec.origin and is_needed(os.path.dirname(spec.origin)):
            # A global library comes ahead of those that are loaded later, as with LD_PRELOAD.
            ctypes.CDLL(MODULE, os.RTLD_GLOBAL)
    except (OSError, ValueError) as error:
        warnings.warn(f"libucx goes without ipcx: {error}", RuntimeWarning, stacklevel=2)
