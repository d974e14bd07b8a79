"""GGUF files for tests, written with the `gguf` package: a tiny random model, and the real SmolLM2."""

import json
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
RANDOM_PIECES = ["▁", "▁yes", "▁no", "yes", "no", "▁the", "ab", "é", '{"', '":', "x" * 40]
RANDOM_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}[{{ message.role }}]{{ message.content }}{{ eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}[assistant]{% endif %}"
)


def write_random_model(
    path, *, context=256, template=RANDOM_TEMPLATE, sampling=None, architecture="llama", extra=None, keys=None
):
    """A one-layer model with random weights and a SentencePiece vocabulary. It needs no download.

    `extra` maps more pieces to their token types, and `keys` maps the writer's methods to their arguments.
    """
    width, hidden, extra = 32, 64, extra or {}
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *RANDOM_PIECES, *extra]
    shape = {"context": context, "width": width, "layers": 1, "hidden": hidden, "heads": 2, "epsilon": 1e-5}
    writer = _writer(path, architecture, **shape)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(pieces)
    writer.add_token_types([2, 3, 3] + [6] * 256 + [1] * len(RANDOM_PIECES) + list(extra.values()))
    writer.add_token_scores([0.0] * len(pieces))
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    if template:
        writer.add_chat_template(template)
    for key, value in (sampling or {}).items():
        add = {int: writer.add_int32, float: writer.add_float32, str: writer.add_string}[type(value)]
        add(f"general.sampling.{key}", value)
    for method, arguments in (keys or {}).items():
        getattr(writer, method)(*arguments)

    random = np.random.default_rng(0)
    shapes, norms = {"token_embd.weight": (len(pieces), width)}, ["output_norm", "blk.0.attn_norm"]
    if architecture == "mamba":
        shapes |= _mamba_shapes(writer, width)
    else:
        shapes["blk.0.ffn_down.weight"] = (width, hidden)
        shapes |= {f"blk.0.attn_{name}.weight": (width, width) for name in ("q", "k", "v", "output")}
        shapes |= {f"blk.0.ffn_{name}.weight": (hidden, width) for name in ("gate", "up")}
        norms += ["blk.0.ffn_norm"]
    if architecture == "gemma2":  # its first layer has a sliding window
        writer.add_sliding_window(8)
        norms += ["blk.0.post_attention_norm", "blk.0.post_ffw_norm"]
    for name, shape in shapes.items():
        values = random.normal(0, 0.3, shape).astype(np.float32)
        writer.add_tensor(name, -abs(values) if name.endswith("ssm_a") else values)
    for name in norms:
        writer.add_tensor(f"{name}.weight", np.ones(width, np.float32))
    return finish(writer, path)


def _mamba_shapes(writer, width):
    inner, state, rank, kernel = 2 * width, 16, 4, 4
    writer.add_ssm_inner_size(inner)
    writer.add_ssm_state_size(state)
    writer.add_ssm_time_step_rank(rank)
    writer.add_ssm_conv_kernel(kernel)
    shapes = {"in.weight": (2 * inner, width), "conv1d.weight": (inner, kernel), "conv1d.bias": (inner,)}
    shapes |= {"x.weight": (rank + 2 * state, inner), "dt.weight": (inner, rank), "dt.bias": (inner,)}
    shapes |= {"a": (inner, state), "d": (inner,), "out.weight": (width, inner)}
    return {f"blk.0.ssm_{name}": shape for name, shape in shapes.items()}


def write_smollm2(path, *, weights=True):
    """SmolLM2-135M-Instruct in float32 (540 MB), or its vocabulary alone."""
    config, tokenizer, settings = (
        json.loads(Path(hf_hub_download(SMOLLM2, name)).read_bytes())
        for name in ("config.json", "tokenizer.json", "tokenizer_config.json")
    )
    writer = _writer(
        path,
        "llama",
        context=config["max_position_embeddings"],
        width=config["hidden_size"],
        layers=config["num_hidden_layers"],
        hidden=config["intermediate_size"],
        heads=config["num_attention_heads"],
        epsilon=config["rms_norm_eps"],
    )
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    vocab = tokenizer["model"]["vocab"]
    special = {entry["id"] for entry in tokenizer["added_tokens"] if entry["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocab, key=vocab.get))
    writer.add_token_types([3 if token in special else 1 for token in range(len(vocab))])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(settings["chat_template"])
    if weights:
        _add_smollm2_weights(writer, config)
    return finish(writer, path)


def _add_smollm2_weights(writer, config):
    from safetensors.torch import load_file

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, tensor in load_file(hf_hub_download(SMOLLM2, "model.safetensors")).items():
        values = tensor.float().numpy()
        if count := heads.get(name.split(".")[-2]):
            # llama.cpp rotates neighbouring rows of a head, and transformers its two halves.
            values = values.reshape(count, 2, -1, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), values)


def _writer(path, architecture, *, context, width, layers, hidden, heads, epsilon):
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_context_length(context)
    writer.add_embedding_length(width)
    writer.add_block_count(layers)
    writer.add_feed_forward_length(hidden)
    writer.add_head_count(heads)
    writer.add_layer_norm_rms_eps(epsilon)
    return writer


def finish(writer, path):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
