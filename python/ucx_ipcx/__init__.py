"""ipcx, a transport for UCX. ucx_ipcx.pth lets UCX find it, so no program has to import this."""

import os

MODULE_DIR = os.path.join(os.path.dirname(__file__), "lib", "ucx")
