import json
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    """A tiny random XLM-R for 64 tokens. Its tokenizer is the real one, cut to common pieces and single characters."""
    import torch
    from huggingface_hub import hf_hub_download
    from transformers import XLMRobertaConfig, XLMRobertaModel

    folder = tmp_path_factory.mktemp("tiny-xlmr")
    tokenizer = json.loads(Path(hf_hub_download("FacebookAI/xlm-roberta-base", "tokenizer.json")).read_bytes())
    pieces = tokenizer["model"]["vocab"]
    pieces[6000:-1] = [piece for piece in pieces[6000:-1] if len(piece[0]) == 1]
    tokenizer["added_tokens"][-1]["id"] = len(pieces) - 1
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    torch.manual_seed(0)
    shape = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = XLMRobertaConfig(vocab_size=len(pieces), max_position_embeddings=66, type_vocab_size=1, **shape)
    XLMRobertaModel(config).save_pretrained(folder)
    return folder
