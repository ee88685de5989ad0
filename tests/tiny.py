"""Tiny random models of the real architectures. Needs only torch and transformers."""

import torch
import transformers

END = 1


def build(kind, vocabulary=96, seed=0):
    """Its end token is likely enough that outputs stop at many different lengths."""
    torch.manual_seed(seed)
    tokens = {"vocab_size": vocabulary, "eos_token_id": END, "pad_token_id": 0, "decoder_start_token_id": 0}
    t5 = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 3, "dropout_rate": 0.1, **tokens}
    if kind == "t5":
        model = transformers.T5ForConditionalGeneration(transformers.T5Config(**t5))
    elif kind == "flan":
        config = transformers.T5Config(**t5, feed_forward_proj="gated-gelu", tie_word_embeddings=False)
        model = transformers.T5ForConditionalGeneration(config)
    else:
        model = transformers.MT5ForConditionalGeneration(transformers.MT5Config(**t5))
    with torch.no_grad():
        if kind != "t5":
            model.lm_head.weight = torch.nn.Parameter(torch.randn(vocabulary, 32) * 0.3)
        for name, parameter in model.named_parameters():
            if "relative_attention_bias" in name:
                parameter.normal_()
            elif name == "shared.weight":
                parameter.mul_(0.7)
            elif parameter.ndim == 2 and "block" in name:
                parameter.mul_(2.5)
            elif parameter.ndim == 1:
                parameter.add_(torch.randn_like(parameter) * 0.2)
        _make_ending_likely(model.eval())
    return model


def _make_ending_likely(model):
    """Turns the end token's output row towards the usual decoder state, until it wins at one position in eight."""
    head, states = model.get_output_embeddings(), []
    hook = head.register_forward_pre_hook(lambda _, inputs: states.append(inputs[0].flatten(0, 1)))
    tokens = torch.randint(4, 96, (2, 16, 12))
    logits = model(input_ids=tokens[0], decoder_input_ids=tokens[1]).logits.flatten(0, 1)
    hook.remove()
    direction = states[0].mean(0)
    head.weight[END] = direction / (states[0] @ direction / logits.amax(-1)).quantile(7 / 8)
