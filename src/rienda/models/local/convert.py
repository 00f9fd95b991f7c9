"""From a SmolLM2 checkpoint in safetensors to one quantised GGUF file."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

Weights = NDArray[np.float32]
_Type = gguf.GGMLQuantizationType
_ROWS = 64  # Quantised at a time, so that the work stays in the processor's cache.


def convert(source: Path, target: Path, advance: Callable[[int], Any]) -> None:
    """Write the model in the folder `source` to `target`, reporting the bytes read."""
    config = _read(source / "config.json")
    writer = gguf.GGUFWriter(target, "llama")
    _describe(writer, config)
    _add_tokenizer(writer, source, config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, halves in tensors(source / "model.safetensors"):
        if count := heads.get(name.split(".")[-2]):
            halves = _interleave(halves, count)
        if halves.ndim == 1:
            kind, data = _Type.F32, widen(halves)
        else:
            kind, rows = _Type.Q8_0, range(0, len(halves), _ROWS)
            data = np.concatenate([gguf.quantize(widen(halves[r : r + _ROWS]), kind) for r in rows])
        writer.add_tensor(f"{names[name.removesuffix('.weight')]}.weight", data, raw_dtype=kind)
        advance(halves.nbytes)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def tensors(path: Path) -> Iterator[tuple[str, NDArray[np.uint16]]]:
    """Each tensor's name and its bfloat16 values, which numpy has no type for."""
    with path.open("rb") as file:
        size = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(size))
        header.pop("__metadata__", None)
        for name, entry in header.items():
            start, end = entry["data_offsets"]
            file.seek(8 + size + start)
            yield name, np.frombuffer(file.read(end - start), np.uint16).reshape(entry["shape"])


def widen(halves: NDArray[np.uint16]) -> Weights:
    """A bfloat16 is the upper half of a float32."""
    return (halves.astype(np.uint32) << 16).view(np.float32)


def _interleave(weights: NDArray[np.uint16], heads: int) -> NDArray[np.uint16]:
    """Rotary pairs lie half a head apart in the checkpoint, and side by side in llama.cpp."""
    return weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)


def _read(path: Path) -> Any:
    return json.loads(path.read_bytes())


def _describe(writer: Any, config: Any) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def _add_tokenizer(writer: Any, source: Path, config: Any) -> None:
    tokenizer = _read(source / "tokenizer.json")
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    control = {added["content"] for added in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if each in control else gguf.TokenType.NORMAL for each in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(_read(source / "tokenizer_config.json")["chat_template"])
