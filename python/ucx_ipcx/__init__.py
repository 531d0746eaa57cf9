"""Lets UCX find ipcx, in this process and its children.

ucx_ipcx.pth imports this whenever Python starts, so it may import only what Python already has.
"""

import os

MODULE_DIR = os.path.join(os.path.dirname(__file__), "lib", "ucx")


def _extend_plugin_path() -> None:
    # UCX would load this copy beside a preloaded one.
    if "libuct_ipcx" in os.environ.get("LD_PRELOAD", ""):
        return
    path = os.environ.get("UCX_PLUGIN_PATH")
    if not path:
        os.environ["UCX_PLUGIN_PATH"] = MODULE_DIR
    elif MODULE_DIR not in path.split(":"):
        os.environ["UCX_PLUGIN_PATH"] = f"{path}:{MODULE_DIR}"


_extend_plugin_path()
