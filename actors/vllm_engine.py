"""vLLM as the engine for decoder-only models. No other module imports vLLM."""

import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import ray
import torch
from vllm import LLM
from vllm.distributed.weight_transfer.base import ParamMeta, WeightSource
from vllm.distributed.weight_transfer.nccl_engine import NCCLTrainerInitInfo, NCCLTrainerWeightTransferEngine
from vllm.sampling_params import RequestOutputKind, SamplingParams
from vllm.utils.network_utils import get_open_port

from actors.memory import MOST_ROWS, cache_bytes
from rlmt.common.hardware import compute_dtype, default_device
from rlmt.decoding.beam import BeamSearch
from rlmt.decoding.engine import Engine
from rlmt.decoding.request import Hypothesis, Request
from rlmt.models.codec import Codec
from rlmt.models.size import ModelSize, model_size
from rlmt.models.types import Weights

# A larger cache of keys and values holds more sequences at once, and leaves less memory to the other roles.
_CPU_CACHE_BYTES = 1 << 30


def _on_gpus(size: ModelSize, bf16: bool, gpus: float, rows: int, sleeps: bool) -> dict[str, Any]:
    """Gives vLLM's settings for `rows` rows. Left to size its own cache, it counts what its neighbours load too."""
    split = max(1, int(gpus))
    return {
        "kv_cache_memory_bytes": cache_bytes(size, "vllm", bf16, rows) // split,
        # With a cache of a given size, this is only how much of the GPU must be free at the start.
        "gpu_memory_utilization": 0.01,
        "max_num_seqs": rows,
        "enable_sleep_mode": sleeps,
    } | ({"tensor_parallel_size": split, "distributed_executor_backend": "mp"} if split > 1 else {})


class _Llm:
    """The one vLLM engine that sibling queues share."""

    def __init__(self, codec: Codec, precision: str, gpus: float, sleeps: bool, nccl: bool, rows: int) -> None:
        device, folder = default_device(), codec.card.local_folder()
        self.dtype, self.rows, self.is_split = compute_dtype(precision, device), rows, gpus > 1
        self.sleeps = sleeps and device.type == "cuda"
        if device.type == "cuda":
            hardware = _on_gpus(model_size(folder), self.dtype == torch.bfloat16, gpus, rows, self.sleeps)
        else:
            hardware = {"enforce_eager": True, "kv_cache_memory_bytes": _CPU_CACHE_BYTES}
        self.llm = LLM(
            str(folder),
            dtype=str(self.dtype).removeprefix("torch."),
            trust_remote_code=codec.card.trust_remote_code,
            # Not the checkpoint's own top-k, penalties and the like.
            generation_config="vllm",
            logprobs_mode="processed_logprobs",
            max_logprobs=-1,
            max_model_len=2 * codec.max_tokens,
            weight_transfer_config={"backend": "nccl"} if nccl else None,
            **hardware,
        )
        self.specials = codec.framing.specials
        self._callbacks: dict[str, Callable[[Any], None]] = {}
        self.rest()

    def rest(self) -> None:
        """Frees the GPU, if it is shared with a rank. Level 1 keeps the weights, in host memory."""
        if self.sleeps:
            torch.cuda.empty_cache()
            self.llm.sleep(level=1)

    def submit(self, tokens: Sequence[int], done: Callable[[Any], None], **settings: Any) -> str:
        """Queues a prompt, whose outputs go to `done`, and returns the request's name."""
        ending = {"stop_token_ids": list(self.specials.ends), "ignore_eos": True}
        parameters = SamplingParams(detokenize=False, output_kind=RequestOutputKind.FINAL_ONLY, **ending, **settings)
        name = uuid.uuid4().hex
        self.llm.llm_engine.add_request(name, {"type": "token", "prompt_token_ids": list(tokens)}, parameters)
        self._callbacks[name] = done
        return name

    def step(self) -> None:
        for output in self.llm.llm_engine.step() if self._callbacks else ():
            if output.finished:
                self._callbacks.pop(output.request_id)(output.outputs)

    def cancel(self, names: Iterable[str]) -> None:
        self.llm.llm_engine.abort_request([name for name in names if self._callbacks.pop(name, None)])


def _refresh_output_head(model: Any) -> None:
    """Repacks a tied output head. On a CPU it computes from a copy of the embeddings, which a reload leaves stale."""
    head = getattr(model, "lm_head", None)
    if head is not None and head.weight.device.type == "cpu":
        head.quant_method.process_weights_after_loading(head)


class VllmEngine(Engine):
    """Decodes with vLLM, which samples by itself and supplies the log-probabilities for rlmt's beam search."""

    def __init__(self, llm: _Llm) -> None:
        self._llm = llm
        self._running: dict[Request, list[str]] = {}
        self._ended: list[tuple[Request, list[Hypothesis]]] = []

    @classmethod
    def start(
        cls, codec: Codec, precision: str, gpus: float, sleeps: bool, nccl: bool, rows: int | None
    ) -> "VllmEngine":
        """Loads the model, split over `gpus` if above 1. An engine that `sleeps` frees its GPU between batches."""
        return cls(_Llm(codec, precision, gpus, sleeps, nccl, rows or MOST_ROWS["vllm"]))

    @property
    def busy(self) -> bool:
        return bool(self._running or self._ended)

    @property
    def free_rows(self) -> int:
        return max(0, self._llm.rows - sum(request.search.candidates for request in self._running))

    def add(self, requests: Iterable[Request]) -> None:
        for request in requests:
            if request.search.method == "sample" or request.search.candidates == 1:
                self._sample(request)
            else:
                self._propose(request, BeamSearch([request], self._llm.specials, torch.device("cpu")))

    def step(self) -> list[tuple[Request, list[Hypothesis]]]:
        self._llm.step()
        ended, self._ended = self._ended, []
        return ended

    def clear(self) -> None:
        self._llm.cancel(name for names in self._running.values() for name in names)
        self._running, self._ended = {}, []

    def sibling(self) -> "VllmEngine":
        return VllmEngine(self._llm)

    def load(self, weights: Weights) -> None:
        self._wake()
        llm, tensors = self._llm.llm, ((name, values.to(self._llm.dtype)) for name, values in weights.items())
        with torch.inference_mode():
            # Workers in other processes need them all at once.
            given = [(name, values.cpu()) for name, values in tensors] if self._llm.is_split else tensors
            llm.collective_rpc("reload_weights", kwargs={"weights_iterator": given})
            llm.apply_model(_refresh_output_head)
        self._forget_prefixes()

    def transfer(self, method: str, arguments: dict[str, Any]) -> None:
        """Runs one step of a `GpuTransfer` on vLLM's workers."""
        self._llm.llm.collective_rpc(method, kwargs=arguments)
        self._forget_prefixes()

    def _forget_prefixes(self) -> None:
        if not self._llm.llm.reset_prefix_cache():
            raise RuntimeError("vLLM kept prefixes that the old weights computed")

    def generate(self, requests: Sequence[Request]) -> list[list[Hypothesis]]:
        self._wake()
        results = super().generate(requests)
        self._llm.rest()
        return results

    def _wake(self) -> None:
        if self._llm.sleeps and self._llm.llm.llm_engine.is_sleeping():
            self._llm.llm.wake_up()

    def _end(self, request: Request, hypotheses: list[Hypothesis]) -> None:
        del self._running[request]
        self._ended.append((request, hypotheses))

    def _sample(self, request: Request) -> None:
        def done(outputs: Sequence[Any]) -> None:
            hypotheses = []
            for output in sorted(outputs, key=lambda output: output.index):
                tokens = list(output.token_ids)
                logprobs = [choices[token].logprob for choices, token in zip(output.logprobs, tokens, strict=True)]
                hypotheses.append(Hypothesis(tokens, logprobs, tokens[-1] in self._llm.specials.ends))
            self._end(request, hypotheses)

        search, seed = request.search, int(np.random.SeedSequence(request.seed).generate_state(1)[0])
        settings = {"n": search.candidates, "top_k": search.top_k or 0, "top_p": search.top_p or 1.0, "seed": seed}
        settings["temperature"] = search.temperature if search.method == "sample" else 0
        self._running[request] = [
            self._llm.submit(request.source, done, max_tokens=request.max_tokens, logprobs=0, **settings)
        ]

    def _propose(self, request: Request, search: BeamSearch) -> None:
        """Takes one step of rlmt's beam search: vLLM gives each prefix's likeliest tokens, from its prefix cache."""
        beams, found = search.prefixes(0), {}
        prefixes = list(dict.fromkeys(beams.values()))

        def done(row: int, outputs: Sequence[Any]) -> None:
            choices = [(choice.logprob, token) for token, choice in outputs[0].logprobs[0].items()]
            found[row] = sorted(choices, reverse=True)[: search.shortlist]
            if len(found) == len(prefixes):
                table = torch.tensor([found[row] for row in range(len(found))], dtype=torch.float64)
                rows = [prefixes.index(beams.get(beam, prefixes[0])) for beam in range(request.search.candidates)]
                search.choose(table[..., 0].float(), table[..., 1].long(), torch.tensor([rows]))
                self._end(*ended[0]) if (ended := search.collect()) else self._propose(request, search)

        settings = {"max_tokens": 1, "temperature": request.search.temperature, "logprobs": search.shortlist}
        self._running[request] = [
            self._llm.submit([*request.source, *tokens], partial(done, row), **settings)
            for row, tokens in enumerate(prefixes)
        ]


class GpuTransfer(WeightSource):
    """Sends weights to rollout actors by vLLM's own transfer, in one NCCL group each. It has never been run."""

    def __init__(self, calls: Sequence[Callable[..., None]], gpus_each: int) -> None:
        """Each of `calls` takes a method's name and keyword arguments, and runs it on one actor's vLLM workers."""
        host = ray.util.get_node_ip_address()
        self._weights: Weights = {}
        self._known: dict[str, ParamMeta] = {}
        self._senders = [
            NCCLTrainerWeightTransferEngine.trainer_init(
                NCCLTrainerInitInfo(master_address=host, master_port=get_open_port(), world_size=1 + gpus_each, rank=0),
                client=_client(call),
                source=self,
            )
            for call in calls
        ]

    def send(self, weights: Weights) -> None:
        self._weights = weights
        for sender in self._senders:
            sender.send_weights()

    def metadata(self) -> list[ParamMeta]:
        # Reading a tensor can mean gathering it, so each is read for this only once.
        for name in (name for name in self._weights if name not in self._known):
            tensor = self._weights[name]
            self._known[name] = ParamMeta(name, tensor.dtype, tuple(tensor.shape))
        return [self._known[name] for name in self._weights]

    def __iter__(self) -> Iterator[tuple[str, torch.Tensor]]:
        return ((name, tensor.to(default_device())) for name, tensor in self._weights.items())


def _client(call: Callable[..., None]) -> SimpleNamespace:
    """Builds vLLM's `VLLMWeightSyncClient` from `call`."""
    return SimpleNamespace(
        init_weight_transfer_engine=lambda info: call("init_weight_transfer_engine", init_info=info),
        start_weight_update=partial(call, "start_weight_update"),
        update_weights=lambda info: call("update_weights", update_info=info),
        finish_weight_update=partial(call, "finish_weight_update"),
    )
