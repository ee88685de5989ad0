"""Tiny random models of the real architectures. Needs only torch and transformers."""

import torch
import transformers

END = 1
KINDS = ["t5", "flan", "mt5", "marian", "m2m_100", "mbart", "llama", "qwen2", "gpt2", "gemma2"]
MORE_KINDS = ["gemma3_text", "gemma3", "cohere", "cohere2", "granite", "mistral"]
"""These differ from one of KINDS in a setting or two, and so get fewer tests."""
PAD = 0
# Caps and windows are so low, and scales so far from 1, that leaving one out fails a test.
_WINDOWS = {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"], "head_dim": 16}
_SETTINGS = {
    "gemma2": {**_WINDOWS, "query_pre_attn_scalar": 24, "attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
    "gemma3_text": {**_WINDOWS, "query_pre_attn_scalar": 24},
    "cohere": {"logit_scale": 0.5},
    "cohere2": {**_WINDOWS, "head_dim": 8, "logit_scale": 0.5},
    "granite": {"logits_scaling": 2.0},
    "mistral": {"sliding_window": 7},
}
_VISION = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}


def _untrained(kind, vocabulary):
    tokens = {"vocab_size": vocabulary, "eos_token_id": END, "pad_token_id": PAD, "bos_token_id": 3}
    if kind in ("t5", "flan", "mt5"):
        shape = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 3, "decoder_start_token_id": PAD}
        flan = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False} if kind == "flan" else {}
        config = transformers.AutoConfig.for_model("mt5" if kind == "mt5" else "t5", **shape, **tokens, **flan)
    elif kind in ("marian", "m2m_100", "mbart"):
        shape = {"d_model": 32, "scale_embedding": True, "init_std": 0.1, "forced_eos_token_id": None}
        shape |= {"encoder_layers": 2, "decoder_layers": 2, "encoder_ffn_dim": 48, "decoder_ffn_dim": 40}
        shape |= {"encoder_attention_heads": 2, "decoder_attention_heads": 4, "max_position_embeddings": 256}
        start = PAD if kind == "marian" else END
        config = transformers.AutoConfig.for_model(kind, **shape, **tokens, decoder_start_token_id=start)
    else:
        shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "initializer_range": 0.1}
        if kind != "gpt2":
            shape |= {"intermediate_size": 48, "num_key_value_heads": 2, "tie_word_embeddings": kind == "llama"}
        text = "gemma3_text" if kind == "gemma3" else kind
        config = transformers.AutoConfig.for_model(text, **shape, **tokens, **_SETTINGS.get(text, {}))
        if kind == "gemma3":
            vision = _VISION | {"image_size": 16, "patch_size": 8}
            config = transformers.Gemma3Config(text_config=config, vision_config=vision, mm_tokens_per_image=1)
        # The default attention leaves out Gemma 2's cap.
        return transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    return transformers.AutoModelForSeq2SeqLM.from_config(config)


@torch.no_grad()
def build(kind, vocabulary=96, seed=0):
    """Flan, mT5 and Qwen have an output head of their own; the others tie it to the embeddings."""
    torch.manual_seed(seed)
    model = _untrained(kind, vocabulary).eval()
    if kind in ("flan", "mt5"):
        model.lm_head.weight = torch.nn.Parameter(torch.randn(vocabulary, 32) * 0.3)
    if hasattr(model, "final_logits_bias"):
        model.final_logits_bias.normal_(std=0.3)[0, END] = 0
    for name, parameter in model.named_parameters():
        if "relative_attention_bias" in name:
            parameter.normal_()
        elif name == "shared.weight":
            parameter.mul_(0.7)
        elif parameter.ndim == 2 and ("block" in name or "layers" in name):
            parameter.mul_(2.5)
        elif parameter.ndim == 1:
            parameter.add_(torch.randn_like(parameter) * 0.2)
    _make_ending_likely(model)
    return model


def _make_ending_likely(model):
    """Turns the end token's output row towards the usual decoder state, until it wins at one position in four."""
    head, states = model.get_output_embeddings(), []
    sources = torch.randint(4, 96, (16, 8))
    outputs = model.generate(sources, max_new_tokens=12, suppress_tokens=[END, PAD], do_sample=True, top_k=3)
    hook = head.register_forward_pre_hook(lambda _, inputs: states.append(inputs[0].flatten(0, 1)))
    inputs = (
        {"input_ids": sources, "decoder_input_ids": outputs}
        if model.config.is_encoder_decoder
        else {"input_ids": outputs}
    )
    logits = model(**inputs).logits.flatten(0, 1)
    hook.remove()
    direction = states[0].mean(0)
    head.weight[END] = direction / (states[0] @ direction / logits.amax(-1)).quantile(3 / 4)
    if model.config.model_type == "m2m_100":
        # No trained model writes padding, at which this one's positions stop counting.
        head.weight[PAD] = -5 * head.weight[END]


# Single letters, because rlmt hides from a model any word with a letter that its tokenizer lacks.
WORDS = [letter for letter in map(chr, range(0x61, 0x180)) if letter.islower() and letter.upper().lower() == letter][
    :92
]


def save(kind, folder):
    """With a tokenizer that has one token for each of WORDS."""
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    vocabulary = {word: index for index, word in enumerate(["<pad>", "</s>", "<unk>", "<s>", *WORDS])}
    words = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    words.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", END)])
    special = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>", "bos_token": "<s>"}
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, **special).save_pretrained(folder)
    build(kind).save_pretrained(folder)
    return folder
