"""Finding, downloading and converting weights."""

import json
import os
import shutil
import socket
import subprocess
import sys
import types

import numpy as np
import pytest
from models.local.tiny import checkpoint

from rienda.background import block_on
from rienda.core.messages import User
from rienda.models import ModelError, Request, model
from rienda.models.local import convert
from rienda.models.local.engine import engine_for
from rienda.models.local.facts import facts_of
from rienda.models.local.weights import choose, locate

SMALLEST = "HuggingFaceTB/SmolLM2-135M-Instruct"
ASK = Request("", [User("Hello")], max_tokens=1)
LOCATE = "import sys; from rienda.models.local.weights import locate; print(locate(sys.argv[1]))"


def reference(folder, tokens):
    """The next token's log-probabilities, straight from the checkpoint, in its own layout."""
    config = json.loads((folder / "config.json").read_bytes())
    tensors = convert.tensors(folder / "model.safetensors")
    w = {n.removeprefix("model.").removesuffix(".weight"): convert.widen(t) for n, t in tensors}
    count, heads = len(tokens), config["num_attention_heads"]
    half = config["hidden_size"] // heads // 2
    angles = np.outer(range(count), config["rope_theta"] ** (-np.arange(half) / half))

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + config["rms_norm_eps"]) * w[name]

    def log_softmax(x):
        x = x - x.max(-1, keepdims=True)
        return x - np.log(np.exp(x).sum(-1, keepdims=True))

    def by_head(x, name):
        x = (x @ w[name].T).reshape(count, -1, 2 * half).swapaxes(0, 1)
        return x.repeat(heads // len(x), 0)

    def rotate(x):
        turned = (x[..., :half] + 1j * x[..., half:]) * np.exp(1j * angles)
        return np.concatenate([turned.real, turned.imag], -1)

    x = w["embed_tokens"][tokens]
    for at in (f"layers.{n}." for n in range(config["num_hidden_layers"])):
        q, k, v = (
            by_head(norm(x, f"{at}input_layernorm"), f"{at}self_attn.{p}_proj") for p in "qkv"
        )
        scores = rotate(q) @ rotate(k).swapaxes(1, 2) / np.sqrt(2 * half)
        seen = np.exp(log_softmax(np.where(np.tri(count), scores, -1e9))) @ v
        x = x + seen.swapaxes(0, 1).reshape(count, -1) @ w[f"{at}self_attn.o_proj"].T
        gate, up = (
            norm(x, f"{at}post_attention_layernorm") @ w[f"{at}mlp.{p}_proj"].T
            for p in ("gate", "up")
        )
        x = x + (gate * (1 + np.tanh(gate / 2)) / 2 * up) @ w[f"{at}mlp.down_proj"].T
    return log_softmax(norm(x[-1], "norm") @ w.get("lm_head", w["embed_tokens"]).T)


def divergence(folder, name):
    """How far, in nats, llama.cpp on the converted file is from the checkpoint."""
    facts = facts_of(locate(name))

    async def measure():
        engine = engine_for(facts, 1)
        async with engine.turn(256):
            tokens = await engine.tokenize(
                ["The bank lent 150,000 euros over 25 years, and then the"]
            )
            return tokens, await engine.top(tokens, facts.vocabulary)

    tokens, found = block_on(measure())
    expected = reference(folder, tokens)
    return sum(np.exp(expected[t.id]) * (expected[t.id] - t.logprob) for t in found)


def test_conversion_keeps_the_logits(tmp_path, cache):
    folder = checkpoint(tmp_path / "tiny")
    assert divergence(folder, str(folder)) < 0.01


def test_the_logits_would_show_a_wrong_rotary_layout(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(convert, "_interleave", lambda weights, heads: weights)
    folder = checkpoint(tmp_path / "tiny")
    assert divergence(folder, str(folder)) > 0.1


@pytest.mark.real
def test_a_downloaded_model_keeps_its_logits_and_then_works_offline():
    from huggingface_hub import hf_hub_download

    converted = locate(SMALLEST)
    folder = type(converted)(hf_hub_download(SMALLEST, "model.safetensors")).parent
    assert divergence(folder, SMALLEST) < 0.01
    assert offline(SMALLEST).stdout.strip() == str(converted)


def offline(name, **environment):
    """Looks for the model with the hub at a port of ours that refuses connections."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        environment["HF_ENDPOINT"] = f"http://127.0.0.1:{closed.getsockname()[1]}"
        command = [sys.executable, "-c", LOCATE, name]
        return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_no_network_on_first_use_is_explained(tmp_path, cache):
    failed = offline("someone/model-GGUF", HF_HUB_CACHE=str(tmp_path / "hub"))
    assert "ModelError: cannot download someone/model-GGUF" in failed.stderr
    assert "first use needs a connection" in failed.stderr


def test_a_conversion_that_is_killed_leaves_nothing_broken(tmp_path, cache):
    folder = checkpoint(tmp_path / "tiny", ["x", "<|im_end|>"])
    die = "import gguf, os; gguf.GGUFWriter.write_tensors_to_file = lambda _: os._exit(9); "
    assert subprocess.run([sys.executable, "-c", die + LOCATE, folder]).returncode == 9
    assert list(cache.glob("models/*.partial"))
    assert block_on(model(f"local:{folder}").reply(ASK)).text == "x"
    assert not list(cache.glob("models/*.partial"))


def test_two_processes_convert_once(tmp_path, cache):
    command = [sys.executable, "-c", LOCATE, checkpoint(tmp_path / "tiny")]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    both = [subprocess.Popen(command, **pipes) for _ in range(2)]
    paths, progress = zip(*(each.communicate() for each in both), strict=True)
    assert paths[0] == paths[1] != ""
    assert sorted("Converting" in each for each in progress) == [False, True]


def test_too_little_disk_is_said_before_converting(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=5))
    with pytest.raises(ModelError, match="not enough disk to convert"):
        locate(str(checkpoint(tmp_path / "tiny")))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda data: data.replace(b"llama", b"yak99"),
            "does not support the architecture 'yak99'",
        ),
        (lambda data: data[: len(data) // 2], "is not a whole GGUF file"),
        (lambda data: b"<html>Not found</html>", "is not a whole GGUF file"),
        (lambda data: b"", "is not a whole GGUF file"),
    ],
)
async def test_a_file_that_cannot_run_says_why(tmp_path, cache, damage, message):
    path = tmp_path / "broken.gguf"
    path.write_bytes(damage(locate(str(checkpoint(tmp_path / "tiny"))).read_bytes()))
    with pytest.raises(ModelError, match=message) as caught:
        await model(f"local:{path}").reply(ASK)
    assert caught.value.kind == "config"


@pytest.mark.parametrize("name", ["models/missing.gguf", "missing", "./a/b"])
def test_a_mistyped_path_is_not_taken_for_a_repository(cache, name):
    with pytest.raises(ModelError, match="there is no file"):
        locate(name)


def test_a_checkpoint_of_another_family_points_to_gguf(tmp_path, cache):
    folder = checkpoint(tmp_path / "tiny")
    (folder / "config.json").write_text('{"model_type": "qwen3"}', "utf-8")
    with pytest.raises(ModelError, match=r"is a qwen3 checkpoint.*Name a GGUF build"):
        locate(str(folder))


def test_the_file_is_chosen_by_quantisation_with_all_its_shards():
    shards = [f"big/m-Q8_0-0000{n}-of-00002.gguf" for n in (1, 2)]
    files = ["README.md", "mmproj-q4_k_m.gguf", "m-q4_k_m.gguf", "m-f16.gguf", *shards]
    assert choose(files, "", "a/b") == ["m-q4_k_m.gguf"]
    assert choose(files, "q8_0", "a/b") == shards
    assert choose(["only.gguf"], "", "a/b") == ["only.gguf"]
    with pytest.raises(ModelError, match=r"name one file of a/b.*m-f16\.gguf"):
        choose(files, "Q2", "a/b")
    with pytest.raises(ModelError, match="holds no GGUF"):
        choose(["README.md"], "", "a/b")
