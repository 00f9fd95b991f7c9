"""From a model's name to a GGUF file on this machine, downloading and converting at most once."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from rienda.models.base import ModelError

DEFAULT = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
_REVISIONS = {DEFAULT: "31b70e2e869a7173562077fd711b654946d38674"}
_CHECKPOINT = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
_PREFERRED = ("Q4_K_M", "Q8_0", "Q4_0")
_LATER_SHARD = re.compile(r"-(?!00001)\d{5}-of-\d{5}\.gguf$")
_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:[:/](.+))?")


def cache_folder(name: str) -> Path:
    """A folder in rienda's cache that only its owner can read."""
    import platformdirs

    root = os.environ.get("RIENDA_CACHE") or platformdirs.user_cache_dir("rienda")
    folder = Path(root).expanduser().absolute() / name
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def locate(name: str) -> Path:
    """The file for a path, `owner/repo`, or `owner/repo:part of a file's name`."""
    from filelock import FileLock

    path = Path(name).expanduser()
    if path.is_file():
        return path.resolve()
    hub = None if path.is_dir() else _HUB_NAME.fullmatch(name)
    if not path.is_dir() and (not hub or hub[1].lower().endswith(".gguf")):
        raise ModelError(
            "config",
            f"there is no file {name!r}. Write local:<path to a .gguf file> or "
            "local:<owner>/<repository on Hugging Face>",
        )
    key = digest(name) if hub else digest(path.resolve(), path.stat().st_mtime_ns)
    stem = cache_folder("models") / f"{re.sub(r'[^A-Za-z0-9]+', '-', path.name)}-{key}"
    pointer = stem.with_suffix(".path")
    with FileLock(stem.with_suffix(".lock")):
        if pointer.exists() and (known := Path(pointer.read_text("utf-8"))).is_file():
            return known
        converted = stem.with_suffix(".gguf")
        found = _download(hub[1], hub[2] or "") if hub else _in_folder(path.resolve())
        if found.is_dir():
            found = _convert(found, converted)
        pointer.write_text(str(found), "utf-8")
        return found


def choose(files: Sequence[str], wanted: str, where: str) -> list[str]:
    """The files that make up the model: one GGUF, the shards of one, or a checkpoint."""
    ggufs = [f for f in sorted(files) if f.endswith(".gguf") and "mmproj" not in f]
    firsts = [each for each in ggufs if not _LATER_SHARD.search(each)]
    if not firsts and set(_CHECKPOINT) <= set(files):
        return list(_CHECKPOINT)
    if not firsts:
        raise ModelError("config", f"{where} holds no GGUF file. Name a GGUF build of that model")
    for part in [wanted] if wanted else [*_PREFERRED, ""]:
        matches = [each for each in firsts if part.lower() in each.lower()]
        if matches and (part or len(matches) == 1):
            first = min(matches, key=len)
            start, sharded, _ = first.rpartition("-00001-of-")
            return [f for f in ggufs if f.startswith(f"{start}-0")] if sharded else [first]
    raise ModelError("config", f"name one file of {where} after a colon: {', '.join(firsts)}")


def _in_folder(folder: Path) -> Path:
    first = choose([each.name for each in folder.iterdir()], "", str(folder))[0]
    if first.endswith(".gguf"):
        return folder / first
    _check_convertible(folder, str(folder))
    return folder


def _download(repo: str, wanted: str) -> Path:
    """The GGUF file, or the checkpoint's folder, in the hub client's own cache."""
    import huggingface_hub as hub

    revision = _REVISIONS.get(repo)

    def fetch(file: str) -> Path:
        if not hub.try_to_load_from_cache(repo, file, revision=revision):
            size = hub.get_hf_file_metadata(hub.hf_hub_url(repo, file, revision=revision)).size
            _check_space(Path(hub.constants.HF_HUB_CACHE), size or 0, f"download {file}")
        return Path(hub.hf_hub_download(repo, file, revision=revision))

    try:
        listed = hub.model_info(repo, revision=revision, timeout=30).siblings or ()
        files = choose([each.rfilename for each in listed], wanted, repo)
        if files[0].endswith(".gguf"):
            return min(map(fetch, files))
        folder = min(map(fetch, files[:-1])).parent
        _check_convertible(folder, repo)
        return fetch(files[-1]).parent
    except ModelError:
        raise
    except Exception as error:  # The client lets its HTTP library's errors through.
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404):
            advice = "Check the name, and set HF_TOKEN if the repository is private or gated"
            message = f"Hugging Face answered {status} for {repo}. {advice}"
            raise ModelError("config", message) from None
        cause = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
        raise ModelError(
            "outage",
            f"cannot download {repo}: {cause}. The first use needs a connection to Hugging Face; "
            "without one, copy a GGUF file here and name it as local:<path>",
        ) from None


def _check_convertible(folder: Path, name: str) -> None:
    config, tokenizer = (json.loads((folder / file).read_bytes()) for file in _CHECKPOINT[:2])
    splitters = (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", ())
    layout = (config.get("model_type"), config.get("torch_dtype"), config.get("rope_scaling"))
    if layout != ("llama", "bfloat16", None) or [s["type"] for s in splitters] != [
        "Digits",
        "ByteLevel",
    ]:
        raise ModelError(
            "config",
            f"{name} is a {layout[0]} checkpoint, and only SmolLM2's are converted here. "
            "Name a GGUF build of that model",
        )


def _check_space(folder: Path, needed: int, purpose: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if (free := shutil.disk_usage(folder).free) < needed:
        raise ModelError(
            "config",
            f"not enough disk to {purpose}: {folder} has {free / 1e9:.1f} GB free, and "
            f"{needed / 1e9:.1f} GB are needed. HF_HOME and RIENDA_CACHE move the caches",
        )


def _convert(source: Path, target: Path) -> Path:
    from tqdm import tqdm

    from rienda.models.local.convert import convert

    size = (source / _CHECKPOINT[-1]).stat().st_size
    partial = target.with_suffix(".partial")
    partial.unlink(missing_ok=True)
    _check_space(target.parent, size * 17 // 32, "convert the model")
    try:
        title = "Converting the model, once"
        with tqdm(desc=title, total=size, unit="B", unit_scale=True, mininterval=1) as bar:
            convert(source, partial, bar.update)
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        return partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
