"""What the model is shown of a conversation, and how that is kept within its budget."""

import copy
from collections.abc import Iterable, Iterator
from itertools import takewhile

from msgspec.structs import replace

from rienda.core import prompts
from rienda.core.calls import CallState
from rienda.core.messages import Assistant, Message, Result, User

_CHARS_PER_TOKEN = 4
_TOKENS_PER_MEDIA = 1500
_WORTH_MASKING = 300
_WORTH_CUTTING = 1000
"""In tokens."""
_KEPT_CHARS = 1000


def _tokens(message: Message) -> int:
    if isinstance(message, Assistant):
        size = len(message.text) + sum(len(call.arguments) + 30 for call in message.calls)
        return size // _CHARS_PER_TOKEN + 4
    return len(message.text) // _CHARS_PER_TOKEN + 4 + _TOKENS_PER_MEDIA * len(message.media)


def _masked(message: Message) -> Message:
    if isinstance(message, Result) and (len(message.text) > _WORTH_MASKING or message.media):
        return Result(message.call, prompts.MASKED.format(call=message.call.id), message.error)
    return message


def cut_text(text: str, above: int = _WORTH_CUTTING // 2) -> str:
    """The start of a text of more tokens than that, with a notice."""
    if len(text) <= above * _CHARS_PER_TOKEN:
        return text
    return text[:_KEPT_CHARS] + prompts.TOO_LONG.format(total=len(text))


def _cut(message: Message) -> Message:
    if isinstance(message, Assistant):
        many = sum(len(call.arguments) for call in message.calls) > 2 * _KEPT_CHARS
        calls = (
            replace(c, arguments="{}") if many or len(c.arguments) >= _KEPT_CHARS else c
            for c in message.calls
        )
        return Assistant(cut_text(message.text), tuple(calls))
    return User(cut_text(message.text) + (prompts.NO_ATTACHMENT if message.media else ""))


class History:
    """The part of a run's state that later runs of its conversation inherit."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.epoch = 0
        """Goes up whenever messages are rewritten and not merely added."""
        self.calls: dict[str, CallState] = {}
        self.words: list[str] = []
        """All that the user has said, which is all that a planner may see."""
        self.task: Message | None = None
        """The message that holds the current run's task, which is never cut."""
        self.inbox: list[str] = []
        """Messages for the current run that its model has not read."""
        self.unread_steers = 0
        self.unanswered_steers: list[str] = []
        """The unread steers, after any that have joined the messages and had no reply yet."""
        self.news: list[str] = []
        """Late results and undos, which the model reads in whichever run comes next."""
        self.runs_that_acted: set[str] = set()
        self.forked_from: set[str] = set()
        """Runs of which it holds only the beginning."""
        self.undos_reported: dict[str, int] = {}
        """For each run that makes undos, up to which of its events the model has been told."""
        self.offloaded = False
        self._estimate = 0
        self._unseen = 0

    def copy(self) -> History:
        """One that can be added to without changing this one. Messages and calls are shared."""
        twin = History()
        vars(twin).update({name: copy.copy(value) for name, value in vars(self).items()})
        twin.task = self.task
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

    def summarise(self, upto: int, words: list[str], parts: list[str]) -> None:
        """The user's `words` in this run open the summary, unless they come after it anyway."""
        recent = self.messages[upto:]
        if any(message is self.task for message in recent):
            opening = User("\n\n".join(parts))
        else:
            opening = self.task = User("\n\n".join((*words, *parts)))
        self.rewrite([opening, *recent])
        self.offloaded = True

    def deliver(self) -> None:
        for text in (*self.news, *self.inbox):
            self.add(User(text))
        self.news, self.inbox, self.unread_steers = [], [], 0

    def drop_unread(self) -> None:
        """A steer can join the messages just before a limit or a cancellation ends the run."""
        steers = self.unanswered_steers
        del self.words[len(self.words) - len(steers) :]
        if len(steers) > self.unread_steers:
            latest = [*takewhile(lambda m: not isinstance(m, Assistant), reversed(self.messages))]
            read = [m for m in latest if m is self.task or m.text not in steers]
            self.rewrite([*self.messages[: len(self.messages) - len(latest)], *reversed(read)])
        self.inbox, self.unread_steers, self.unanswered_steers = [], 0, []

    def note_reply(self) -> None:
        """The model has read every steer but those that came while it was replying."""
        del self.unanswered_steers[: len(self.unanswered_steers) - self.unread_steers]

    def oversize(self, budget: int, overflows: int) -> int:
        """The size in tokens above which messages must be cut before the next request, or 0.

        A summary cannot help with one message that is too long, since the request for the summary
        would hold it. That is one which no model has read and which passes the whole budget, or one
        that makes up much of a request that has overflowed.
        """
        suspects: Iterator[Message]
        if overflows:
            share = 2 if overflows == 1 else 4
            most, suspects = min(budget, self._estimate) // share, iter(self.messages)
        elif self._estimate > budget:
            latest_first = reversed(self.messages)
            most, suspects = budget, takewhile(lambda m: not isinstance(m, Assistant), latest_first)
        else:
            return 0
        most = max(most, _WORTH_CUTTING)
        return most if any(self._too_long(message, most) for message in suspects) else 0

    def cut(self, above: int) -> None:
        self.rewrite(_cut(m) if self._too_long(m, above) else m for m in self.messages)
        task = self.task.text if self.task else None
        self.words = [text if text == task else cut_text(text, above) for text in self.words]

    def _too_long(self, message: Message, most: int) -> bool:
        """Results are left to masking, from which they can be read again."""
        protected = message is self.task or isinstance(message, Result)
        return not protected and _tokens(message) > most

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

    def could_be_dropped(self, budget: int) -> bool:
        """Whether it is the messages that do not fit, and not the task or the instructions."""
        task = _tokens(self.task) if self.task else 0
        return self._estimate - task > max(task, min(budget // 4, _WORTH_CUTTING))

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
