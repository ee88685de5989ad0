"""Slow and plain references, on transformers' forward pass."""

import torch

from rlmt.models.types import Specials
from tests.tiny import END, PAD

LANGUAGE_TAG = 90


def specials(model):
    kind = model.config.model_type
    prefix = (END, LANGUAGE_TAG) if kind in ("m2m_100", "mbart") else (PAD,) if model.config.is_encoder_decoder else ()
    return Specials(prefix, (END,), banned=(PAD,) if kind == "marian" else ())


def _inputs(model, source, target):
    if not model.config.is_encoder_decoder:
        return {"input_ids": torch.tensor([[*source, *target]], device=model.device)}
    rows = {"input_ids": source, "decoder_input_ids": [*specials(model).prefix, *target]}
    return {name: torch.tensor([row], device=model.device) for name, row in rows.items()}


def logits_along(model, source, target):
    """[len(target) + 1, vocabulary]: the logits before each token of `target`, and after the last."""
    return model(**_inputs(model, source, target)).logits[0, -len(target) - 1 :]


def logprobs_of(model, source, target, temperature=1.0):
    logprobs = (logits_along(model, source, target)[:-1] / temperature).log_softmax(-1)
    return logprobs[range(len(target)), target]


def generate(model, source, max_tokens, **settings):
    banned = [[token] for token in specials(model).banned] or None
    outputs = model.generate(**_inputs(model, source, []), max_new_tokens=max_tokens, bad_words_ids=banned, **settings)
    rows = [row[len(specials(model).prefix or source) :] for row in outputs.tolist()]
    return [row[: row.index(END) + 1] if END in row else row for row in rows]


@torch.no_grad()
def diverse_beams(model, source, teams, width, diversity, length_penalty, max_tokens):
    """Every continuation of every beam is listed, penalised and sorted."""
    beams = [[(0.0, [])] for _ in range(teams)]
    done = [[] for _ in range(teams)]
    for length in range(1, max_tokens + 1):
        taken = []
        for team in range(teams):
            options = [
                (score + logprob, [*tokens, token])
                for score, tokens in beams[team]
                for token, logprob in enumerate(logits_along(model, source, tokens)[-1].log_softmax(-1).tolist())
                if token not in specials(model).banned
            ]
            options.sort(key=lambda option: diversity * taken.count(option[1][-1]) - option[0])
            taken += [tokens[-1] for _, tokens in options[:width]]
            for score, tokens in options[:width]:
                if tokens[-1] == END or length == max_tokens:
                    done[team].append((score / length**length_penalty, tokens))
            done[team] = sorted(done[team], reverse=True)[:width]
            beams[team] = [option for option in options if option[1][-1] != END][:width]
            best = max((score for score, _ in beams[team]), default=0) / length**length_penalty
            if len(done[team]) == width and best <= done[team][-1][0]:
                beams[team] = []
    return [tokens for _, tokens in sorted((entry for team in done for entry in team), reverse=True)]
