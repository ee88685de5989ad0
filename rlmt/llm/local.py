"""Runs a transformers chat model in this process."""

from collections.abc import Iterator

import torch
from transformers import AutoModelForCausalLM

from rlmt.common.errors import UserError
from rlmt.common.hardware import default_device
from rlmt.config.llm import Llm
from rlmt.llm.answer import Answer
from rlmt.models.card import locate_model
from rlmt.models.tokenizer import load_tokenizer


class LocalLlm:
    def __init__(self, settings: Llm) -> None:
        folder = locate_model(settings.model)
        try:
            tokenizer = load_tokenizer(folder, padding_side="left", trust_remote_code=False)
            if not tokenizer.chat_template:
                raise ValueError("it has no chat template")
            model = AutoModelForCausalLM.from_pretrained(folder, trust_remote_code=False)
        except (OSError, ValueError) as error:
            reason = str(error).partition("\n")[0]
            raise UserError(f"cannot run the LLM '{settings.model}' here, and no endpoint is set: {reason}") from None
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        self._settings, self._tokenizer, self._model = settings, tokenizer, model.to(default_device())

    def answer(self, prompts: list[str]) -> Iterator[tuple[str, Answer]]:
        """Yields each prompt with its answer, a batch at a time."""
        settings, tokenizer, model = self._settings, self._tokenizer, self._model
        endings = torch.tensor(model.generation_config.eos_token_id or tokenizer.eos_token_id).reshape(-1)
        by_length = sorted(prompts, key=len)
        for start in range(0, len(prompts), settings.concurrency):
            batch = by_length[start : start + settings.concurrency]
            inputs = tokenizer.apply_chat_template(
                [[{"role": "user", "content": prompt}] for prompt in batch],
                add_generation_prompt=True,
                # Thinking would use up `max_tokens`, and loops under greedy decoding.
                enable_thinking=False,
                padding=True,
                return_tensors="pt",
            )
            outputs = model.generate(
                **inputs.to(model.device),
                do_sample=False,
                max_new_tokens=settings.max_tokens or 4096,
                eos_token_id=endings.tolist(),
                pad_token_id=tokenizer.pad_token_id,
            )
            for prompt, tokens in zip(batch, outputs[:, inputs["input_ids"].shape[1] :].cpu(), strict=True):
                text = tokenizer.decode(tokens, skip_special_tokens=True)
                yield prompt, Answer(text, "finished" if torch.isin(tokens, endings).any() else "cut_off")
