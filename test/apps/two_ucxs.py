"""Two processes that each have two UCXs, UCXX's and NIXL's, move the same memory through both."""

from __future__ import annotations

import sys

from nixl_remote import Remote
from nixl_weights import Model
from ucxx_frames import DriverBuffer, Peer, connect, pass_frames

FRAMES, SIZE, ROUNDS = 4, 1 << 20, 3


class Both(Peer):
    """Its first frame is the memory of the model's first tensor."""

    def __init__(self, name: str, first: str) -> None:
        if first == "nixl":
            self.model = Model(name, FRAMES, SIZE)
        super().__init__("driver", FRAMES, SIZE)
        if first == "ucxx":
            self.model = Model(name, FRAMES, SIZE)
        self.frames[0] = DriverBuffer(self.model.base, SIZE)

    def in_model(self, method: str, *arguments: object) -> object:
        return getattr(self.model, method)(*arguments)


def main(first: str) -> None:
    receiver, sender = Remote(Both, "receiver", first), Both("sender", first)
    connect(sender, receiver)
    receiver.in_model("register")
    for step in range(ROUNDS):
        sender.model.train(step)  # This replaces the pages that both UCXs have shared.
        receiver.in_model("read", *sender.model.register())
        sender.model.deregister()
        receiver.in_model("check", step)
        pass_frames(sender, receiver, step)
    receiver.close()
    sender.close()
    receiver.finish()
    print("right")


if __name__ == "__main__":
    main(sys.argv[1])
