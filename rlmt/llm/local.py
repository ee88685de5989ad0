"""Runs a transformers chat model on this machine."""

import torch
from transformers import AutoModelForCausalLM

from rlmt.common.errors import UserError
from rlmt.config.preferences import Llm
from rlmt.llm.answer import Answer, OnAnswer
from rlmt.models.card import locate_model
from rlmt.models.tokenizer import load_tokenizer


def ask_local(settings: Llm, prompts: list[str], keep: OnAnswer) -> None:
    folder = locate_model(settings.model)
    try:
        tokenizer = load_tokenizer(folder, padding_side="left", trust_remote_code=False)
        if not tokenizer.chat_template:
            raise ValueError("it has no chat template")
        model = AutoModelForCausalLM.from_pretrained(folder, trust_remote_code=False)
    except (OSError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise UserError(f"cannot run the LLM '{settings.model}' here, and no endpoint is set: {reason}") from None
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    endings = torch.tensor(model.generation_config.eos_token_id or tokenizer.eos_token_id).reshape(-1)
    by_length = sorted(prompts, key=len)
    for start in range(0, len(prompts), settings.concurrency):
        batch = by_length[start : start + settings.concurrency]
        chats = [[{"role": "user", "content": prompt}] for prompt in batch]
        inputs = tokenizer.apply_chat_template(chats, add_generation_prompt=True, padding=True, return_tensors="pt")
        outputs = model.generate(
            **inputs.to(model.device),
            do_sample=False,
            max_new_tokens=settings.max_tokens or 4096,
            eos_token_id=endings.tolist(),
            pad_token_id=tokenizer.pad_token_id,
        )
        for prompt, tokens in zip(batch, outputs[:, inputs["input_ids"].shape[1] :].cpu(), strict=True):
            text = tokenizer.decode(tokens, skip_special_tokens=True)
            keep(prompt, Answer(text, "finished" if torch.isin(tokens, endings).any() else "cut_off"))
