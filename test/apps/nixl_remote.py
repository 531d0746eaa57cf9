"""An object that lives in another process."""

from __future__ import annotations

import multiprocessing
import os
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from nixl_kv_agent import TIME_LIMIT_S


def serve(socket: Connection, make: Callable[..., object], arguments: tuple[object, ...]) -> None:
    try:
        served = make(*arguments)
        while socket.poll(5 * TIME_LIMIT_S) and (call := socket.recv()):
            socket.send(getattr(served, call[0])(*call[1:]))
    except Exception:
        traceback.print_exc()
        os._exit(1)  # NIXL's destructors may wait for transfers that will never end.


class Remote:
    """Calls the methods of `make(*arguments)`."""

    def __init__(self, make: Callable[..., object], *arguments: object) -> None:
        context = multiprocessing.get_context("spawn")
        self.socket, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs, make, arguments), daemon=True)
        self.process.start()
        theirs.close()  # So that its death ends a wait.

    def post(self, method: str, *arguments: object) -> None:
        """Starts a call, which `answer` ends."""
        self.socket.send((method, *arguments))

    def answer(self, seconds: float = TIME_LIMIT_S) -> Any:
        if not self.socket.poll(seconds):
            raise RuntimeError(f"the other process gave no answer in {seconds} s")
        return self.socket.recv()

    def __getattr__(self, method: str) -> Callable[..., Any]:
        def call(*arguments: object) -> Any:
            self.post(method, *arguments)
            return self.answer()

        return call

    def finish(self) -> None:
        self.socket.send(None)
        self.process.join(TIME_LIMIT_S)
