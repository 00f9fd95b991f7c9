"""Checkpoints small enough to build in a test, which the real converter and llama.cpp then run."""

import itertools
import json
import re

import numpy as np

from rienda.core.messages import ToolSpec

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
WIDTH, HEADS = 320, 5
SWITCH = ToolSpec(
    "switch",
    "Turns the lamp on or off.",
    {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]},
)
_VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_hidden = itertools.count(256)
_BYTES = [chr(byte if byte in _VISIBLE else next(_hidden)) for byte in range(256)]


def checkpoint(folder, says=None, likes=(), template=CHATML, end="<|im_end|>", window=2048):
    """A model whose tokens are bytes and the template's tags. Without `says`, it is random.

    Otherwise it writes each token of `says` after the one before it, whatever the prompt, and
    where that is not allowed it takes the first of `likes` that is.
    """
    tags = re.findall(r"<\|\w+\|>|\[/?[A-Z_]{4,}\]|</?tool_(?:call|response)>", template)
    control = sorted({*tags, end, "<s>"})
    tokens = [*_BYTES, "ĀĀ", *control]
    draw = np.random.default_rng(0).normal
    square, wide = (WIDTH, WIDTH), (64, WIDTH)
    shapes = {f"self_attn.{part}_proj": square for part in "qkvo"}
    shapes |= {"mlp.gate_proj": wide, "mlp.up_proj": wide, "mlp.down_proj": wide[::-1]}
    scale = 0.08 if says is None else 0
    weights = {f"model.layers.0.{name}": draw(0, scale, shape) for name, shape in shapes.items()}
    for name in ("norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"):
        weights[f"model.{name}"] = np.ones(WIDTH)
    weights["model.embed_tokens"] = np.eye(len(tokens), WIDTH)
    head = weights["lm_head"] = draw(0, scale, (len(tokens), WIDTH))

    def index(token):
        return (
            token
            if isinstance(token, int)
            else tokens.index(token if token in control else _BYTES[ord(token)])
        )

    for rank, token in enumerate(likes):
        head[index(token)] = 0.6 - 0.03 * rank
    if says:
        head[index(says[0])] = 0.9
    for before, after in itertools.pairwise(says or ()):
        head[index(after), index(before)] = 1.5

    header, data = {}, b""
    for name, values in weights.items():
        halves = (values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16).tobytes()
        offsets = [len(data), len(data) + len(halves)]
        header[f"{name}.weight"] = {"shape": values.shape, "data_offsets": offsets}
        data += halves
    text = json.dumps(header).encode()
    folder.mkdir(exist_ok=True)
    (folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)
    files = {
        "config": {
            "model_type": "llama",
            "torch_dtype": "bfloat16",
            "num_hidden_layers": 1,
            "hidden_size": WIDTH,
            "intermediate_size": 64,
            "max_position_embeddings": window,
            "num_attention_heads": HEADS,
            "num_key_value_heads": HEADS,
            "rope_theta": 100,
            "rms_norm_eps": 1e-5,
            "bos_token_id": index("<s>"),
            "eos_token_id": index(end),
        },
        "tokenizer": {
            "model": {"vocab": {token: i for i, token in enumerate(tokens)}, "merges": ["Ā Ā"]},
            "added_tokens": [{"content": token} for token in control],
            "pre_tokenizer": {"pretokenizers": [{"type": "Digits"}, {"type": "ByteLevel"}]},
        },
        "tokenizer_config": {"chat_template": template},
    }
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content), "utf-8")
    return folder
