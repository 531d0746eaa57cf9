"""One engine of vLLM 0.26 with random weights, which its caller steps by hand."""

from __future__ import annotations

import itertools
import json
import os
import random
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from nixl_kv_agent import TIME_LIMIT_S

# The shape of Llama-3.2-3B, with a smaller vocabulary.
MODEL = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "torch_dtype": "bfloat16",
    "num_hidden_layers": 28,
    "hidden_size": 3072,
    "intermediate_size": 8192,
    "num_attention_heads": 24,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "max_position_embeddings": 16384,
    "rope_theta": 500000.0,
    "rms_norm_eps": 1e-5,
    "vocab_size": 32000,
}
LONGEST_REQUEST = 8448
STREAMS = 12  # Requests that go on decoding while others arrive.

ENVIRONMENT = {
    # Every socket stays on loopback, and nothing is reported.
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NIXL_SIDE_CHANNEL_HOST": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "UCX_NET_DEVICES": "lo",
    "VLLM_NO_USAGE_STATS": "1",
    "HF_HUB_OFFLINE": "1",
    # The engine runs in this process, and compiles no kernel.
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_USE_V2_MODEL_RUNNER": "0",
    "VLLM_USE_FLASHINFER_SAMPLER": "0",
    "VLLM_USE_DEEP_GEMM": "0",
    "VLLM_ALLOW_INSECURE_SERIALIZATION": "1",  # For the function that sets the weights.
    "OMP_NUM_THREADS": "2",
}

Handover = dict[str, Any]  # What a prefill engine gives a decode engine: kv_transfer_params.


class Answer(NamedTuple):
    first_token_ms: float
    tokens: list[int]
    handover: Handover | None
    transfers: int  # That NIXL completed meanwhile.


def make_prompt(length: int) -> list[int]:
    """One token longer, so that a cached prefix and one that is read leave the same work."""
    return random.choices(range(10, MODEL["vocab_size"]), k=length + 1)


def write_model(folder: str) -> None:
    """Engines must share the folder: NixlConnector refuses a peer whose model has another path."""
    Path(folder, "config.json").write_text(json.dumps(MODEL))


def set_weights(model: Any) -> None:
    import torch

    torch.manual_seed(1)
    for name, weights in model.named_parameters():
        if "norm" in name:
            weights.data.fill_(1)
        else:
            weights.data.normal_(0, 0.02)
    torch.cuda.synchronize()


class Engine:
    def __init__(self, folder: str, role: str, may_sleep: bool, port: int) -> None:
        os.environ.update(ENVIRONMENT, VLLM_NIXL_SIDE_CHANNEL_PORT=str(port))
        self.names = map(str, itertools.count())
        self.transfers = 0

        import vllm.v1.executor.uniproc_executor as executor
        from vllm import LLM, SamplingParams
        from vllm.config import KVTransferConfig
        from vllm.distributed.kv_transfer.kv_connector.v1.nixl.stats import NixlKVConnectorStats

        # PyTorch's own store would listen on every interface.
        executor.get_open_port = lambda: 0
        executor.get_distributed_init_method = lambda *_: f"file://{folder}/store-{port}"
        NixlKVConnectorStats.record_transfer = self.count_transfer
        self.sampling = SamplingParams
        self.llm = LLM(
            folder,
            load_format="dummy",
            skip_tokenizer_init=True,
            max_model_len=LONGEST_REQUEST,
            max_num_batched_tokens=LONGEST_REQUEST,
            max_num_seqs=32,
            kv_cache_memory_bytes=3 << 30,
            gpu_memory_utilization=0.05,
            enable_prefix_caching=True,
            enable_sleep_mode=may_sleep,
            kernel_config={"enable_flashinfer_autotune": False, "enable_cutedsl_warmup": False},
            compilation_config={
                "mode": 0,
                "cudagraph_mode": "FULL_DECODE_ONLY",
                "cudagraph_capture_sizes": [1, 2, 8, 16, 24],
            },
            kv_transfer_config=KVTransferConfig(
                kv_connector="NixlConnector", kv_role=role, kv_load_failure_policy="fail"
            ),
        )
        self.llm.apply_model(set_weights)
        self.engine = self.llm.llm_engine
        self.scheduler = self.engine.engine_core.engine_core.scheduler

    def count_transfer(self, _telemetry: object) -> None:
        self.transfers += 1

    def ready(self) -> None:
        """Answers once the engine has started."""

    def add(self, prompt: list[int], count: int, handover: Handover | None = None) -> str:
        name = next(self.names)
        sampling = self.sampling(
            temperature=0,
            max_tokens=count,
            ignore_eos=True,
            detokenize=False,
            extra_args=handover and {"kv_transfer_params": handover},
        )
        self.engine.add_request(name, {"prompt_token_ids": prompt}, sampling)
        return name

    def step_while(self, has_work: Callable[[], bool]) -> Iterator[Any]:
        deadline = time.monotonic() + TIME_LIMIT_S / 2
        while has_work():
            if time.monotonic() > deadline:
                raise RuntimeError("the engine does not finish")
            for output in self.engine.step():
                if output.outputs[0].finish_reason == "error":
                    raise RuntimeError("the engine could not read a request's blocks")
                yield output

    def generate(self, prompt: list[int], count: int, handover: Handover | None = None) -> Answer:
        start, transfers = time.perf_counter(), self.transfers
        name, outputs, times = self.add(prompt, count, handover), [], []
        for output in self.step_while(lambda: not (outputs and outputs[-1].finished)):
            if output.request_id == name:
                times.append(time.perf_counter())
                outputs.append(output)
        first_token_ms, tokens = (times[0] - start) * 1e3, list(outputs[-1].outputs[0].token_ids)
        handover = outputs[-1].kv_transfer_params
        return Answer(first_token_ms, tokens, handover, self.transfers - transfers)

    def prefill(self, prompt: list[int]) -> Answer:
        return self.generate(prompt, 1, {"do_remote_decode": True, "do_remote_prefill": False})

    def finish_requests(self) -> None:
        """A prefill engine keeps a request's blocks until it hears that they have been read."""
        for _ in self.step_while(self.scheduler.has_requests):
            pass

    def arrange_cache(self, fragmented: bool) -> None:
        """Orders the free blocks as in a server that has run for long, or one that is new."""
        queue = self.scheduler.kv_cache_manager.block_pool.free_block_queue
        blocks = queue.popleft_n(queue.num_free_blocks)
        blocks.sort(key=lambda block: random.random() if fragmented else block.block_id)
        queue.append_n(blocks)

    def time_steps(self, arrivals: list[tuple[list[int], Handover]], seconds: float) -> list[float]:
        """Gives the milliseconds of each decode step, while the requests arrive evenly."""
        streams = [self.add(make_prompt(64), 700) for _ in range(STREAMS)]
        for _ in streams:
            self.engine.step()
        start, times, waiting, added = time.perf_counter(), [], set(), 0

        def has_work() -> bool:
            return bool(waiting) or added < len(arrivals) or time.perf_counter() < start + seconds

        for output in self.step_while(has_work):
            waiting.discard(output.request_id)
            if output.request_id == streams[0]:
                times.append(time.perf_counter())
            due = (time.perf_counter() - start) / seconds * len(arrivals) - 0.5
            if added < len(arrivals) and added <= due:
                prompt, handover = arrivals[added]
                waiting.add(self.add(prompt, 1, handover))
                added += 1
        self.engine.abort_request(streams)
        self.finish_requests()
        return [(later - earlier) * 1e3 for earlier, later in itertools.pairwise(times)]

    def sleep_and_wake(self) -> int:
        """Returns the MiB that were free meanwhile, and not before."""
        import torch

        before = torch.cuda.mem_get_info()[0]
        self.llm.sleep(level=2)
        time.sleep(0.2)
        freed = torch.cuda.mem_get_info()[0] - before
        self.llm.wake_up()
        self.llm.apply_model(set_weights)
        return freed >> 20

    def shut_down(self) -> None:
        self.engine.engine_core.shutdown()
