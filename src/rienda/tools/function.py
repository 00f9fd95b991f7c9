"""Tools from Python functions: the schema comes from the type hints and the docstring."""

import dataclasses
import functools
import inspect
import typing
from annotationlib import Format, ForwardRef, call_evaluate_function
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Unpack, overload

from rienda.core.cap_sources import resembles
from rienda.core.declarations import check_table
from rienda.core.messages import Example, Json, ToolSpec
from rienda.core.policy import Declarations, Policy
from rienda.core.signatures import signature_of
from rienda.core.slips import Tidy
from rienda.errors import ConfigError, nearest
from rienda.tools.base import Context, Tool
from rienda.tools.docstrings import read_docstring
from rienda.tools.invoke import Invoker

Function = Callable[..., Any]


@overload
def tool(function: Function, /, *, name: str = ..., description: str = ...,
         undo: Function | None = ..., examples: Sequence[Example] = ...,
         **declarations: Unpack[Declarations]) -> Tool: ...  # fmt: skip
@overload
def tool(*, name: str = ..., description: str = ...,
         undo: Function | None = ..., examples: Sequence[Example] = ...,
         **declarations: Unpack[Declarations]) -> Callable[[Function], Tool]: ...  # fmt: skip
def tool(
    function: Function | None = None,
    /,
    *,
    name: str = "",
    description: str = "",
    undo: Function | None = None,
    examples: Sequence[Example] = (),
    **declarations: Unpack[Declarations],
) -> Tool | Callable[[Function], Tool]:
    """Make a tool of a function. The other keywords are those of `Policy`.

    `undo` is a tool or function that reverses a call. Each of its parameters gets the call's
    argument of that name, and one named `result` gets what the call returned.
    """
    check_table(declarations, "@tool")

    def decorate(function: Function) -> Tool:
        from rienda.tools.signature import Signature

        if not callable(function):
            raise ConfigError(f"a tool must be a function, not {function!r}")
        layers = _layers(function)
        inner = layers[-1]
        if isinstance(wrapped := inspect.unwrap(inner), Tool):
            raise ConfigError(f"{wrapped.name} is a tool already: put @tool above other decorators")
        if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
            raise ConfigError(f"{inner.__name__} is a generator: return its result instead")
        names = (getattr(each, "__name__", "") for each in layers)
        title = name or next(filter(None, names), type(inner).__name__)
        parameters, context_name = _parameters(layers, title)
        summary, notes = read_docstring(_docstring(layers), signature_of(inner).parameters)
        signature = Signature(title, parameters, notes)
        tidy = Tidy(signature.schema)

        def parse(arguments: Json) -> tuple[dict[str, Any], Json]:
            return signature.parse(tidy(arguments))

        def bind(values: dict[str, Any], context: Context[Any]) -> Callable[[], Any]:
            extra = {context_name: context} if context_name else {}
            return functools.partial(function, **values, **extra)

        policy = Policy(**declarations)
        return Tool(
            ToolSpec(title, description or summary, signature.schema, tuple(examples)),
            dataclasses.replace(policy, secret=(*policy.secret, *signature.secrets)),
            parse,
            Invoker(function, bind),
            undo=_undo_for(title, signature.schema, undo),
            function=function,
        )

    return decorate if function is None else decorate(function)


def _undo_for(name: str, schema: Json, undo: Function | None) -> Tool | None:
    if undo is None:
        return None
    undo = undo if isinstance(undo, Tool) else tool(undo)
    known = ["result", *schema["properties"]]
    for needed in undo.argument_names:
        required = needed in undo.spec.parameters.get("required", ())
        unused = [each for each in known if each not in undo.argument_names]
        if needed not in known and (required or resembles(needed, unused)):
            raise ConfigError(
                f"{undo.name} cannot undo {name}: nothing supplies {needed!r}. "
                + nearest(needed, known)
            )
    return undo


def _layers(function: Function) -> list[Function]:
    """The function, after any partials around it."""
    inside = _layers(function.func) if isinstance(function, functools.partial) else []
    return [function, *inside]


def _docstring(layers: list[Function]) -> str:
    *partials, inner = layers
    if own := next(filter(None, (vars(each).get("__doc__") for each in partials)), None):
        return inspect.cleandoc(own)
    texts = [inspect.getdoc(inner)]
    if inspect.isfunction(call := type(inner).__call__):
        texts.append(inspect.cleandoc(call.__doc__ or ""))
    return "\n\n".join(filter(None, texts))


def _parameters(layers: list[Function], name: str) -> tuple[list[inspect.Parameter], str]:
    """The parameters that a model fills in, with their hints resolved, and the context's name."""
    function = inner = layers[-1]
    for layer in reversed(layers):  # Made anew, since `update_wrapper` hides what is bound.
        if isinstance(layer, functools.partial):
            function = functools.partial(function, *layer.args, **layer.keywords)
    annotated = inner if inspect.isroutine(inner) else type(inner).__call__
    hints = typing.get_type_hints(annotated, include_extras=True, format=Format.FORWARDREF)
    bound = function.keywords if isinstance(function, functools.partial) else {}
    parameters, context_name = [], ""
    for each in signature_of(function).parameters.values():
        hint = hints.get(each.name, Any)
        if each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
            raise ConfigError(f"a model passes arguments by name, so {name} cannot take {each}")
        if each.name == "self":
            raise ConfigError(
                f"{name} is a method: make the tool from an instance, as tool(thing.{name}, ...)"
            )
        if _is_context(hint):
            context_name = each.name
        elif each.name not in bound:
            _refuse_undefined(hint, name)
            parameters.append(each.replace(annotation=hint))
    return parameters, context_name


def _is_context(hint: Any) -> bool:
    origin = typing.get_origin(hint) or hint
    if isinstance(origin, typing.TypeAliasType):
        value = call_evaluate_function(origin.evaluate_value, Format.FORWARDREF)
        return _is_context(value)
    if origin is Annotated or origin is typing.Union:
        return any(map(_is_context, typing.get_args(hint)))
    return origin is Context


def _refuse_undefined(hint: Any, name: str) -> None:
    if isinstance(hint, ForwardRef):
        raise ConfigError(
            f"cannot read the type hints of {name}: {hint.__forward_arg__!r} is not defined. "
            "Define that type at module level, before the tool"
        )
    for each in typing.get_args(hint):
        _refuse_undefined(each, name)
