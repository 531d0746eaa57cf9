"""Runs a prefill and a decode engine of vLLM on one GPU, joined by vLLM's NixlConnector.

It runs with the environment as it is, and fails unless the pair gives the tokens of one engine.
"""

from __future__ import annotations

import argparse
import itertools
import statistics
import tempfile

from nixl_remote import Remote
from vllm_engine import Engine, make_prompt, write_model

START_LIMIT_S = 240
TOKENS_TO_COMPARE = 12
# Whole blocks only: the lone engine would compute a partial one again, and round differently.
LENGTHS = range(16, 8192 + 1, 16)
ARRIVALS, ARRIVING_LENGTH, ARRIVING_FOR_S = 8, 2048, 0.64


class Pair:
    def __init__(self, may_sleep: bool, first_port: int) -> None:
        self.may_sleep, self.ports = may_sleep, itertools.count(first_port)
        self.folder = tempfile.TemporaryDirectory()
        write_model(self.folder.name)
        self.prefiller, self.decoder = self.start("kv_producer"), self.start("kv_consumer")
        for engine in (self.prefiller, self.decoder):
            engine.answer(START_LIMIT_S)

    def start(self, role: str) -> Remote:
        engine = Remote(Engine, self.folder.name, role, self.may_sleep, next(self.ports))
        engine.post("ready")
        return engine

    def arrange_caches(self, fragmented: bool) -> None:
        for engine in (self.prefiller, self.decoder):
            engine.arrange_cache(fragmented)

    def serve(self, length: int) -> float:
        """Returns the milliseconds to the first token, in both engines together."""
        return sum(self.serve_in_parts(length))

    def serve_in_parts(self, length: int) -> tuple[float, float]:
        """Returns the prefill engine's part of that time, and the decode engine's."""
        prompt = make_prompt(length)
        prefilled = self.prefiller.prefill(prompt)
        decoded = self.decoder.generate(prompt, TOKENS_TO_COMPARE, prefilled.handover)
        self.prefiller.finish_requests()
        if decoded.transfers == 0:
            raise RuntimeError("the decode engine has read no blocks")
        if decoded.tokens != self.prefiller.generate(prompt, TOKENS_TO_COMPARE).tokens:
            raise RuntimeError("the pair's tokens differ from one engine's")
        return prefilled.first_token_ms, decoded.first_token_ms

    def time_steps(self, count: int) -> list[float]:
        self.arrange_caches(fragmented=True)
        prompts = [make_prompt(ARRIVING_LENGTH) for _ in range(count)]
        arrivals = [(prompt, self.prefiller.prefill(prompt).handover) for prompt in prompts]
        steps = self.decoder.time_steps(arrivals, ARRIVING_FOR_S)
        self.prefiller.finish_requests()
        return steps

    def restart_prefiller(self) -> None:
        self.prefiller.process.kill()
        self.prefiller.process.join()
        self.prefiller = self.start("kv_producer")
        self.prefiller.answer(START_LIMIT_S)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lengths", type=int, nargs="+", default=[512, 2048, 8192])
    parser.add_argument("--repeats", type=int, default=5, help="requests of each length")
    parser.add_argument("--sleep", action="store_true", help="the prefill engine sleeps and wakes")
    parser.add_argument("--restart", action="store_true", help="it is killed and started again")
    parser.add_argument("--port", type=int, default=5600, help="the first of three on loopback")
    arguments = parser.parse_args()
    if arguments.repeats < 1 or not all(length in LENGTHS for length in arguments.lengths):
        parser.error("--repeats must be at least 1, and each length a multiple of 16 up to 8192")

    pair, shortest = Pair(arguments.sleep, arguments.port), min(arguments.lengths)
    prefill, decode = pair.serve_in_parts(shortest)
    print(f"first token of the first request: {prefill:.1f} ms to prefill, {decode:.1f} ms more")
    for cache, length in itertools.product(("fresh", "fragmented"), arguments.lengths):
        times = []
        for _ in range(arguments.repeats):
            pair.arrange_caches(cache == "fragmented")
            times.append(pair.serve(length))
        print(f"first token, {cache} cache, {length} tokens: {statistics.median(times):.1f} ms")
    for count in (0, ARRIVALS):
        steps = pair.time_steps(count)
        median, high = statistics.median(steps), statistics.quantiles(steps, n=20)[-1]
        print(
            f"decode step, {count} arrivals: median {median:.2f} ms, 95th percentile {high:.2f} ms"
        )
    if arguments.sleep:
        print(f"the sleeping prefill engine frees {pair.prefiller.sleep_and_wake()} MiB")
        for which in ("first", "second", "third"):
            print(f"first token of the {which} request after it: {pair.serve(shortest):.1f} ms")
    if arguments.restart:
        pair.restart_prefiller()
        print(f"first token after a restart: {pair.serve(shortest):.1f} ms")
    print("all tokens equal those of one engine")
    for engine in (pair.decoder, pair.prefiller):
        engine.shut_down()
        engine.finish()


if __name__ == "__main__":
    main()
