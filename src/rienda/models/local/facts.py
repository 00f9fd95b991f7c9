"""What a GGUF file says about its model. Reading it takes seconds, so it is kept."""

import contextlib
from pathlib import Path
from typing import Any

import msgspec

from rienda.models.base import ModelError
from rienda.models.local.weights import cache_folder, digest


class Facts(msgspec.Struct, frozen=True):
    """`key` changes with the file. `control` holds the tokens that text must never turn into."""

    key: str
    path: str
    architecture: str
    window: int
    vocabulary: int
    bytes_per_token: int
    template: str
    add_bos: bool
    bos: str
    eos: str
    eos_id: int
    control: dict[int, str]


def facts_of(path: Path) -> Facts:
    stat = path.stat()
    key = digest(path, stat.st_size, stat.st_mtime_ns)
    kept = cache_folder("models") / f"{key}.json"
    with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):
        return msgspec.json.decode(kept.read_bytes(), type=Facts)
    try:
        facts = _read(path, key)
    except (ValueError, IndexError, KeyError) as error:
        message = f"{path} is not a whole GGUF file of a language model ({error})"
        raise ModelError("config", message) from None
    kept.write_bytes(msgspec.json.encode(facts))
    return facts


def _read(path: Path, key: str) -> Facts:
    import gguf

    fields = gguf.GGUFReader(path).fields
    architecture = fields["general.architecture"].contents()

    def value(name: str, default: Any) -> Any:
        return fields[name].contents() if name in fields else default

    def size(name: str, default: int) -> int:
        found = value(f"{architecture}.{name}", default)
        return int(sum(found) / len(found) if isinstance(found, list) else found)

    tokens = fields["tokenizer.ggml.tokens"].contents()
    kinds = value("tokenizer.ggml.token_type", ())
    model = value("tokenizer.ggml.model", "")
    special = (gguf.TokenType.CONTROL, gguf.TokenType.USER_DEFINED, gguf.TokenType.UNKNOWN)
    bos, eos = value("tokenizer.ggml.bos_token_id", None), value("tokenizer.ggml.eos_token_id", 0)
    heads = size("attention.head_count", 1) or 1
    width = size("attention.key_length", size("embedding_length", 0) // heads)
    return Facts(
        key=key,
        path=str(path),
        architecture=architecture,
        window=size("context_length", 4096),
        vocabulary=len(tokens),
        bytes_per_token=4 * size("block_count", 0) * size("attention.head_count_kv", heads) * width,
        template=value("tokenizer.chat_template.tool_use", value("tokenizer.chat_template", "")),
        add_bos=value("tokenizer.ggml.add_bos_token", model == "llama"),
        bos="" if bos is None else tokens[bos],
        eos=tokens[eos],
        eos_id=eos,
        # Some vocabularies also declare runs of spaces, which are plain text.
        control={
            i: tokens[i]
            for i, kind in enumerate(kinds)
            if kind in special and len(tokens[i].strip(" \t\r\n▁")) > 1
        },
    )
