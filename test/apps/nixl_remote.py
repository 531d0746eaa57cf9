"""An object that lives in another process."""

from __future__ import annotations

import multiprocessing
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from nixl_kv_agent import TIME_LIMIT_S


def serve(socket: Connection, make: Callable[..., object], arguments: tuple[object, ...]) -> None:
    served = make(*arguments)
    while socket.poll(5 * TIME_LIMIT_S) and (call := socket.recv()):
        socket.send(getattr(served, call[0])(*call[1:]))


class Remote:
    """Calls the methods of `make(*arguments)`."""

    def __init__(self, make: Callable[..., object], *arguments: object) -> None:
        context = multiprocessing.get_context("spawn")
        self.socket, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs, make, arguments), daemon=True)
        self.process.start()

    def __getattr__(self, method: str) -> Callable[..., Any]:
        def call(*arguments: object) -> Any:
            self.socket.send((method, *arguments))
            if not self.socket.poll(TIME_LIMIT_S):
                raise RuntimeError(f"the target gave no answer in {TIME_LIMIT_S} s")
            return self.socket.recv()

        return call

    def finish(self) -> None:
        self.socket.send(None)
        self.process.join(TIME_LIMIT_S)
