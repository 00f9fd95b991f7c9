"""Models, and the names that select them."""

import importlib
import os
from collections.abc import Mapping, Sequence
from typing import Any

from rienda.errors import ConfigError, nearest
from rienda.models.base import Model, ModelError, Reply, Request

__all__ = ["Model", "ModelError", "Reply", "Request", "model"]

_ADAPTERS = {
    "local": "local:LocalModel",
    "anthropic": "anthropic:Anthropic",
    "openai": "openai_responses:OpenAIResponses",
    "openai-chat": "openai_chat:OpenAIChat",
    "gemini": "gemini:Gemini",
    "ollama": "ollama:Ollama",
    "bedrock": "clouds.bedrock:model",
    "vertex": "clouds.vertex:model",
    "azure": "clouds.azure:model",
}

_PRIVATE = ("api_key", "api_key_env", "base_url", "headers", "credentials")

Choice = str | Model | Mapping[str, Any]
"""A name, a model, or a table of a `name` and its own settings."""


def default_name() -> str:
    """A key that happens to be in the environment never selects a paid model."""
    return os.environ.get("RIENDA_MODEL") or "local"


def model(name: Choice | Sequence[Choice], **settings: Any) -> Model:
    """The model for `provider:name`, or for a list of them to fall back through."""
    if isinstance(name, Model):
        return name
    if isinstance(name, Mapping):
        own = dict(name)
        if not isinstance(own.get("name"), str):
            raise ConfigError('a table for a model needs name = "provider:model"')
        return model(own.pop("name"), **settings | own)
    if not isinstance(name, str):
        return _fallback(name, settings)
    provider, _, rest = name.strip().partition(":")
    if provider not in _ADAPTERS:
        raise ConfigError(
            f"unknown provider in {name!r}: write provider:model. {nearest(provider, _ADAPTERS)}"
        )
    if not rest and provider != "local":
        raise ConfigError(f"{name!r} names no model: write {provider}:<model name>")
    module, _, adapter = _ADAPTERS[provider].partition(":")
    made: Model = getattr(importlib.import_module(f"{__name__}.{module}"), adapter)(
        rest, **settings
    )
    return made


def _fallback(choices: Sequence[Choice], settings: dict[str, Any]) -> Model:
    from rienda.models.fallback import Fallback

    if not isinstance(choices, Sequence):
        raise ConfigError(f"a model is a name, a Model or a list, not {type(choices).__name__}")
    models = [model(each, **settings) for each in choices]
    providers = {each.name.partition(":")[0].removesuffix("-chat") for each in models}
    if len(providers) > 1 and (shared := [name for name in _PRIVATE if name in settings]):
        raise ConfigError(
            f"{shared[0]} would go to every provider in the list: give it to one model, as in "
            f'{{name = "{models[0].name}", {shared[0]} = …}}'
        )
    return Fallback(models)
