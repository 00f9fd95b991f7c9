"""What the model is shown of a conversation, and how that is kept within its budget."""

import copy
from collections.abc import Iterable

from msgspec.structs import replace

from rienda.core import prompts
from rienda.core.calls import CallState
from rienda.core.messages import Assistant, Message, Result, User

_CHARS_PER_TOKEN = 4
_TOKENS_PER_MEDIA = 1500
_WORTH_MASKING = 300


def _tokens(message: Message) -> int:
    if isinstance(message, Assistant):
        size = len(message.text) + sum(len(call.arguments) + 30 for call in message.calls)
        return size // _CHARS_PER_TOKEN + 4
    return len(message.text) // _CHARS_PER_TOKEN + 4 + _TOKENS_PER_MEDIA * len(message.media)


def _masked(message: Message) -> Message:
    if isinstance(message, Result) and (len(message.text) > _WORTH_MASKING or message.media):
        return Result(message.call, prompts.MASKED.format(call=message.call.id), message.error)
    return message


class History:
    """The part of a run's state that later runs of its conversation inherit."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.epoch = 0
        """Goes up whenever messages are rewritten and not merely added."""
        self.calls: dict[str, CallState] = {}
        self.words: list[str] = []
        """All that the user has said, which is all that a planner may see."""
        self.inbox: list[str] = []
        self.untrusted = ""
        """The first source of untrusted text, if there has been one. It is never cleared."""
        self.secrets: set[str] = set()
        self.standing: set[str] = set()
        """Fingerprints of effects that may stand though the model was not shown their results."""
        self.offloaded = False
        self._estimate = 0
        self._unseen = 0

    def copy(self) -> "History":
        """One that can be added to without changing this one. Messages and calls are shared."""
        twin = History()
        vars(twin).update({name: copy.copy(value) for name, value in vars(self).items()})
        return twin

    def tokens(self, preamble: int) -> int:
        """The size of the next request: an estimate, corrected by the provider's last count."""
        return self._estimate + max(self._unseen, preamble)

    def add(self, message: Message) -> None:
        self.messages.append(message)
        self._estimate += _tokens(message)

    def calibrate(self, input_tokens: int) -> None:
        self._unseen = max(0, input_tokens - self._estimate)

    def rewrite(self, messages: Iterable[Message]) -> None:
        before = self._estimate
        self.messages = [
            replace(m, stale=True) if isinstance(m, Assistant) and m.native else m for m in messages
        ]
        self._estimate = sum(map(_tokens, self.messages))
        self._unseen = self._unseen * min(self._estimate, before) // max(before, 1)
        self.epoch += 1

    def mask(self, upto: int) -> None:
        self.rewrite([*map(_masked, self.messages[:upto]), *self.messages[upto:]])
        self.offloaded = True

    def summarise(self, upto: int, opening: str) -> None:
        self.rewrite([User(opening), *self.messages[upto:]])
        self.offloaded = True

    def compaction(self, budget: int, preamble: int, overflowed: bool) -> tuple[int, bool] | None:
        """How many messages to compact and whether to summarise them, if that is due.

        It aims at half the budget, so that it is rare and the provider's cache stays warm.
        """
        tokens = self.tokens(preamble)
        if tokens <= budget and not overflowed:
            return None
        upto = self._tail(min(budget, self._estimate) // 4)
        old = self.messages[:upto]
        size = sum(map(_tokens, old))
        saving = size - sum(_tokens(_masked(message)) for message in old)
        if overflowed:
            if saving:
                return upto, False
            if any(_masked(message) is not message for message in self.messages):
                return len(self.messages), False
            return (upto, True) if upto > 1 else None
        if upto <= 1 or size < budget // 5:
            return None
        return upto, tokens - saving > budget // 2

    def _tail(self, tokens: int) -> int:
        """Where the recent messages begin: never between a call and its result."""
        start, size = len(self.messages), 0
        for index in reversed(range(start)):
            size += _tokens(self.messages[index])
            if size > tokens and start < len(self.messages):
                break
            if not isinstance(self.messages[index], Result):
                start = index
        return start
