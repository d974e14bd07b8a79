"""A sampler in its running form: all that stays the same from one moment of a sequence to the next."""

from __future__ import annotations

import copy
import secrets
import sys
from array import array
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from types import MappingProxyType
from typing import Any, Self, cast

from nobody_sampler.constraints import Constraint, named_special_tokens
from nobody_sampler.constraints.tools import TurnConstraint
from nobody_sampler.errors import ConfigError, LogitsError, SamplerError, TokenRejectedError
from nobody_sampler.masking.masks import TokenMask
from nobody_sampler.masking.matching import Budget, Guide, Matcher, Position
from nobody_sampler.sampling.drafting import Drafter, Guess
from nobody_sampler.sampling.endings import check_fixed_texts, known_ending, phrases_after
from nobody_sampler.sampling.history import History, Slot
from nobody_sampler.sampling.logits import logits_row
from nobody_sampler.sampling.loops import LoopFinder
from nobody_sampler.sampling.options import ChainOptions, Part, as_data, check_reasoning
from nobody_sampler.sampling.phrase_guard import PhraseGuard, Phrases
from nobody_sampler.sampling.record import FinishReason, Moment, Steered, Unsealed
from nobody_sampler.sampling.stops import StopFinder, Stops
from nobody_sampler.steps.base import Runner, ShiftStep, Terminal, TerminalState
from nobody_sampler.steps.device_view import DeviceRow
from nobody_sampler.steps.phrases import BanPhrases
from nobody_sampler.steps.pick import Environment, Pick
from nobody_sampler.steps.processors import Processing, is_processor
from nobody_sampler.steps.weights import Floats

_WHEN_OVER = "Stop when finish_reason is set, or call reset or rollback."
_SEED_STEP = 0x9E3779B97F4A7C15


class Setup:
    """Makes the moments of one sequence, and reads them. Its `history` is not for sharing by threads.

    Attributes:
        running: each part, with the slot of its runner. A terminal, a constraint and a step that is off have
            none.
        spelled: the special tokens that the constraint names. They are kept in the text, or it could not be
            parsed.
        deadline: after so many tokens, the places of `may_shorten` grow no more. Only a run sets it.
        prefilled: how many of the first tokens are the user's own.
        usual_tries: how many tokens its latest picks had to try in place of a mask. Only speed rests on it.
    """

    def __init__(self, environment: Environment, options: ChainOptions, stream: int) -> None:
        self.environment, self.stream = environment, stream
        self.vocabulary, self.end_ids = environment.vocabulary, environment.end_ids
        self.take_options(options)
        self.max_tokens = options.max_tokens
        self.running: list[tuple[Part, Slot | None]] = []
        self.history = History()
        self.constraint: Constraint | None = None
        self.guide: Guide | None = None
        self.spelled: Collection[int] = ()
        self.guard: PhraseGuard | None = None
        self.deadline: int | None = None
        self.prefilled = 0
        self.usual_tries = 0.0
        self.stops: StopFinder | None = None
        if options.stop_strings:
            vocabulary = environment.needed_vocabulary("to find stop_strings in the text", "stop_strings")
            self.stops = StopFinder(vocabulary, options.stop_strings)
        self._drafter: Drafter | None = None  # only once guesses have been asked for
        self._texts = self.vocabulary.texts if self.vocabulary else ()
        if options.stop_loops:
            self._new_slot(partial(LoopFinder, options.stop_loops, self.vocabulary), 0)
        self._sort()

    def take_options(self, options: ChainOptions) -> None:
        """Go on with these options' seed, or with a fresh one if they have none."""
        self.options = options
        self._seed = secrets.randbits(64) if options.seed is None else options.seed

    def fork(self) -> Self:
        """A setup with a history of its own. Both can go on from the same moments."""
        twin = copy.copy(self)
        twin.history, twin._drafter = self.history.fork(), None
        slots = dict(zip(self.history.slots, twin.history.slots, strict=True))
        twin.running = [(part, slot and slots[slot]) for part, slot in self.running]
        return twin

    # The parts

    def first_moment(self) -> Moment:
        return Moment(stops=Stops() if self.stops else None)

    def add(self, part: Part, now: Moment) -> Moment:
        """Append a part that starts with no history, and return `now` as it then stands."""
        slot, changes = None, dict[str, Any]()
        if isinstance(part, Constraint):
            changes = self._constrain(part, now)
        elif is_processor(part):
            slot = self._new_slot(partial(Processing, part), len(self.history.seek(now).tokens))
        elif isinstance(part, ShiftStep):
            try:
                self.environment.check_ids(part.token_ids)
                if not part.is_off:
                    start = partial(part.start, self.environment)
                    slot = self._new_slot(start, len(self.history.seek(now).tokens))
            except SamplerError as error:
                raise error.within(part.name) from None
        elif isinstance(part, Terminal):
            changes = {"terminal": part.initial_state()}
        self.running.append((part, slot))
        try:
            return self._remade(now, part, changes)
        except SamplerError:  # the bans leave the constraint no text
            self._take_out(-1)
            self._start_guard()
            raise

    def remove(self, index: int, now: Moment) -> tuple[Part, Moment]:
        """Take a part out, and return it with `now` as it then stands. The others keep their state."""
        part = self._take_out(index)
        changes = dict.fromkeys(("position", "steered", "refused", "finish") * isinstance(part, Constraint))
        return part, self._remade(now, part, changes)

    def _take_out(self, index: int) -> Part:
        part, slot = self.running.pop(index)
        if slot is not None:
            self.history.slots.remove(slot)
        if isinstance(part, Constraint):
            self.constraint, self.guide, self.spelled = None, None, ()
        self._sort()
        return part

    def _new_slot(self, start: Callable[[], Runner], since: int) -> Slot:
        self.history.slots.append(slot := Slot(start, start(), since))
        return slot

    def _constrain(self, constraint: Constraint, now: Moment) -> dict[str, Any]:
        options = self.options
        vocabulary = self.environment.needed_vocabulary(
            "to turn a constraint into allowed tokens", "constraint"
        )
        check_reasoning(options, constraint)
        guide = constraint.compile(vocabulary).guide(self.end_ids)
        left = (
            None if self.max_tokens is None or not options.shortens else max(self.max_tokens - now.count, 0)
        )
        if options.stop_loops or (left, options.max_reasoning_tokens) != (None, None):
            limits = left, options.reserve_tokens, options.max_reasoning_tokens
            places = options.shortens if isinstance(options.shortens, tuple) else ()
            guide = Guide(guide.router, Budget(guide.router, *limits, places))
        position = guide.start()
        self.constraint, self.guide = constraint, guide
        self.spelled = named_special_tokens(constraint, vocabulary)
        return {"position": position, "finish": self._finish_at(position, now.count, now, None)}

    def _sort(self) -> None:
        """Sort the parts by role, so that a pick need not look for anything."""
        self.history.sort()
        self.parts = [part for part, _ in self.running]
        self.terminal = next((part for part in self.parts if isinstance(part, Terminal)), None)
        named = (token for part in self.parts if isinstance(part, ShiftStep) for token in part.token_ids)
        self._highest_named = max((*named, *self.end_ids), default=0)

    def _start_guard(self) -> None:
        bans = [runner for runner in self.history.runners if isinstance(runner, BanPhrases)]
        self.guard = (
            PhraseGuard(bans, self.environment, self.spelled if self.guide else None) if bans else None
        )

    def _remade(self, now: Moment, part: Part, changes: dict[str, Any]) -> Moment:
        """`now`, with these changes to it and to all of its past, so that no rollback undoes them.

        The bans on phrases cover all the generated text, however late they were added.
        """
        self._sort()
        if not changes and not isinstance(part, BanPhrases):
            return now
        self._start_guard()
        guard, moments = self.guard, list[Moment]()
        phrases = Phrases(guard.blank) if guard else None
        for moment in self.history.seek(now).moments:
            if guard and phrases and moment.before and not moment.prompt:
                phrases = Phrases(guard.read(phrases.readings, guard.text_of(moment.token))[0])
            moments.append(
                replace(moment, before=moments[-1] if moments else None, phrases=phrases, **changes)
            )
        if guard and phrases and self.guide and self.constraint:
            check_fixed_texts(guard, self.constraint)
            ending = known_ending(guard, self.guide, moments[-1])
            moments[-1] = replace(moments[-1], phrases=phrases._replace(ending=ending))
        self.history.relabel(moments)
        return moments[-1]

    # From one moment to the next

    def fed(self, now: Moment, prompt: Iterable[int]) -> Moment:
        """The moment after some tokens of a prompt, which are history for the penalties and nothing else."""
        if not (tokens := array("q", prompt)):
            return now
        highest = max(now.highest, max(tokens))
        return replace(now, before=now, depth=now.depth + 1, text=b"", highest=highest, prompt=tokens)

    def after_prefill(self, now: Moment, tokens: Sequence[int]) -> Moment:
        """The moment after the user's own start of the text, which no stop string or loop ends."""
        self.prefilled = len(tokens)
        if self.stops:
            self.stops.since = sys.maxsize
        for token in tokens:
            now = self.after(now, token)
        if self.stops:
            self.stops.since = now.size
        return now

    def after(
        self,
        now: Moment,
        token: int,
        steered: Steered | None = None,
        refused: int | None = None,
        terminal: TerminalState = ...,
    ) -> Moment:
        """The moment after a generated token. One that the constraint forbids is a `TokenRejectedError`."""
        is_end, count = token in self.end_ids, now.count + 1
        finish, stops, position = now.finish, now.stops, None
        text = b"" if is_end or finish or token >= len(self._texts) else self._texts[token]
        if self.guide is not None:
            if finish is not None:
                cause = f"The constrained text is over ({finish}), so token {token} cannot follow."
                raise TokenRejectedError(cause, place="token", remedy=_WHEN_OVER)
            position = self.guide.after(now.position, token)  # type: ignore[arg-type]
            if token in self.spelled and self.vocabulary and not is_end:
                text = self.vocabulary.tokens[token]
            if self.stops and stops and isinstance(turn := self.constraint, TurnConstraint):
                written = bytes(self.history.seek(now).written) + text
                stops = self.stops.after_in_turn(stops, turn, written, has_ended=is_end)
            if is_end or (stops and stops.cut is not None):
                finish = "closed" if steered or is_steered(now) else "stop"
            elif self.max_tokens is not None or not self.end_ids:
                finish = self._finish_at(position, count, now, steered)
        elif finish is None:
            if self.stops and stops and not is_end and token < len(self._texts):
                stops = self.stops.after(stops, token, text)
            if is_end or (stops and stops.cut is not None):
                finish = "stop"
            elif count == self.max_tokens or (self.options.stop_loops and self.loop_from(now, token)):
                finish = "length"
        moment = Unsealed(
            now,
            token,
            now.depth + 1,
            count,
            text,
            now.size + len(text),
            token if token > now.highest else now.highest,
            position,
            now.terminal if terminal is ... else terminal,
            stops,
            None,
            steered,
            refused,
            finish,
        )
        if self.guard is not None:
            moment.phrases = phrases_after(self.guard, self.guide, moment, self.max_tokens)
        moment.__class__ = Moment
        return moment  # type: ignore[no-any-return]

    def _finish_at(
        self, position: Position, count: int, now: Moment, steered: Steered | None
    ) -> FinishReason | None:
        """Why a constrained text is over after `count` text tokens, with no end token yet."""
        limit, guide = self.max_tokens, self.guide
        if limit is not None and count + (not position.state.can_end) > limit:
            return "length"
        if self.end_ids or not position.state.can_end:
            return None
        # With no end token to pick, the text is over when nothing more can or may be written.
        assert guide is not None
        allowed = guide.mask(position).ids().tolist()
        if allowed and self.options.shortens is not True:
            return "length" if count == limit else None
        if any(guide.fits(position, token) for token in allowed):
            return None
        return "closed" if allowed or steered or is_steered(now) else "stop"

    def loop_from(self, now: Moment, token: int) -> bytes | None:
        """If the text repeats itself with this token added: one round of the loop, from that token on."""
        if not self.options.stop_loops or now.count < self.prefilled:
            return None
        history = self.history.seek(now)
        return cast(LoopFinder, history.runners[0]).round_from(token, history.tokens)

    # What a pick needs

    def read(self, now: Moment, logits: Any, index: int = -1) -> tuple[Floats, int]:
        """The logits of the ids that have tokens, and how many logits there are in all."""
        if type(logits) is DeviceRow:  # from a `Batch`, which has cut it to the vocabulary
            raw, width = cast(Floats, logits), logits.width
        else:
            width = len(raw := logits_row(logits, index))
            raw = raw[: len(self._texts)] if 0 < len(self._texts) < width else raw
        if not self._texts and (highest := max(now.highest, self._highest_named)) >= width:
            raise LogitsError(
                f"The history or the settings name token {highest}, and there are only {width:,} logits.",
                place="logits",
                remedy="Use the ids of this model's tokenizer.",
            )
        return raw, width

    def position_of(self, now: Moment) -> Position:
        """The constraint's position, for a pick. If the text is over, that is an error."""
        if now.finish is not None:
            raise ConfigError(
                f"The constrained text is over ({now.finish}).", place="chain", remedy=_WHEN_OVER
            )
        assert now.position is not None
        return now.position

    def mask(self, now: Moment) -> TokenMask | None:
        """The tokens that the constraint allows next, if there is one."""
        return self.guide.mask(self.position_of(now)) if self.guide else None

    def new_pick(
        self, now: Moment, width: int, mask: TokenMask | None, attempt: int = 0, round: int = 0
    ) -> Pick:
        """The context for a run of the steps. Each `attempt` and each `round` has other random numbers."""
        seed = (self._seed + round * _SEED_STEP) % 2**64 if round else self._seed
        return Pick(seed, self.stream, now.count, attempt, width, mask, self._settings)

    def _settings(self) -> Mapping[str, Any]:
        return MappingProxyType(as_data(self.options, self.parts))

    # Reading a moment

    def matcher(self, now: Moment) -> Matcher | None:
        """A matcher that goes on from this moment by itself, if there is a constraint."""
        return Matcher(self.guide, now.position) if self.guide else None

    def settled_size(self, now: Moment) -> int:
        """How many bytes of the text no later token can take away. It leaves out a stop string's start."""
        if self.stops is None or now.stops is None:
            return now.size
        if now.finish is None:
            return self.stops.settled_size(now.stops)
        return now.size if now.stops.cut is None else now.stops.cut

    def written(self, now: Moment, start: int = 0, end: int | None = None) -> bytes:
        """The text's bytes between two offsets, without a stop string or a space that the decoder drops."""
        vocabulary = self.environment.needed_vocabulary("to turn tokens into text", "text")
        written = self.history.seek(now).written
        first = int(vocabulary.strips_leading_space and written.startswith(b" "))
        return bytes(written[max(start, first) : now.stops.cut if end is None and now.stops else end])

    def text(self, now: Moment) -> str:
        """The text so far. Broken UTF-8 becomes U+FFFD."""
        return self.written(now).decode(errors="replace")

    def guesses(self, now: Moment) -> Iterator[Guess]:
        """The likely next tokens, as far as a pick could still follow them."""
        vocabulary = self.environment.needed_vocabulary("to guess tokens from the text", "draft")
        self._drafter = self._drafter or Drafter(vocabulary, self.constraint, self.end_ids)
        if now.finish is None:
            room = self.max_tokens and max(self.max_tokens - now.count - (self.guide is None), 0)
            yield from islice(self._drafter.guesses(self.history.seek(now).tokens, self.matcher(now)), room)

    def remember(self, end: Moment) -> None:
        """Keep a finished constrained reply for later ones to guess from, if this one was asked to guess."""
        if self._drafter is not None and self.guide is not None:
            self._drafter.remember(self.history.seek(end).tokens[-end.count - 1 :])


def is_steered(now: Moment | None) -> bool:
    """True if any token up to this moment was written in place of the model's pick."""
    while now is not None and now.steered is None:
        now = now.before
    return now is not None
