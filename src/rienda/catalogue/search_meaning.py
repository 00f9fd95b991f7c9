"""How close a query is in meaning to each tool, by a small sentence encoder on this machine."""

import functools
import os
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from rienda.errors import ConfigError

_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
_MOST_TOKENS = 128
Vector = NDArray[np.float32]


@functools.cache
def encoder() -> Callable[[str], Vector]:
    """From a text to a vector of length one. The first use downloads 23 MB."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It would report to its maker.
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    try:
        vocabulary, weights = (
            hf_hub_download(_REPOSITORY, name, revision=_REVISION)
            for name in ("tokenizer.json", "onnx/model_quantized.onnx")
        )
    except Exception as error:  # The client lets its HTTP library's errors through.
        cause = str(error).partition("\n")[0]
        raise ConfigError(f"tool_search='meaning' cannot fetch {_REPOSITORY}: {cause}") from None
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])
    tokenizer = Tokenizer.from_file(vocabulary).compile()

    @functools.lru_cache(25_000)
    def encode(text: str) -> Vector:
        tokens = [each for each in tokenizer.encode(text).ids if each]  # Zero is padding.
        ids = np.array([tokens[:_MOST_TOKENS]], np.int64)
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        mean: Vector = session.run(None, inputs)[0][0].mean(axis=0)
        return mean / np.linalg.norm(mean)

    return lambda text: encode(text[: 10 * _MOST_TOKENS])


class Meanings:
    """Each item is described by a few texts, which count alike."""

    def __init__(self, items: Sequence[Sequence[str]]) -> None:
        self._encode = encoder()
        self._vectors = [np.mean([*map(self._encode, texts)], axis=0) for texts in items]

    def closeness(self, query: str) -> list[float]:
        asked = self._encode(query)
        return [float(each @ asked) for each in self._vectors]
