"""The one reader: a program's table and its settings in, a config and notes out.

Whatever is switched on ends up as a step, a note or an error, and never just disappears.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from pydantic import ValidationError

from nobody_sampler.checks import shown, unquoted
from nobody_sampler.config import SamplerConfig
from nobody_sampler.config.documents import check_data
from nobody_sampler.config.lengths import check_length
from nobody_sampler.config.stages import (
    BEFORE_ANY_LIST,
    STAGES,
    TERMINALS,
    Settings,
    keeps_the_best,
    llama_order,
)
from nobody_sampler.constraints import ToolFormat
from nobody_sampler.errors import ConfigError, SamplerError
from nobody_sampler.formats import constraints
from nobody_sampler.formats.programs import (
    ASKED_OF_THE_REPLY,
    GGUF,
    GGUF_PREFIX,
    KOBOLDCPP,
    OPENAI,
    PROGRAMS,
    SILLYTAVERN,
    STAGE_ALIASES,
    TAVERN_BAN_SWITCH,
    TAVERN_ORDERS,
    WEBUI,
    Program,
)
from nobody_sampler.formats.tools import with_tools
from nobody_sampler.formats.values import Converter, is_set
from nobody_sampler.limits import DEFAULT_LIMITS, Limits
from nobody_sampler.steps import BanPhrases, Dist, Greedy, Penalties, Step

_TEMPERATURES = ("temperature", "dynamic_temperature", "smoothing")
_LISTABLE = (name for name in STAGES if name not in (*BEFORE_ANY_LIST, "suppressed"))
_STAGE_NAMES = {name.replace("_", ""): name for name in _LISTABLE} | STAGE_ALIASES


class Imported(NamedTuple):
    """Another program's settings as ours.

    Attributes:
        config: the same chain, with that program's order and hidden defaults.
        notes: sentences on what was assumed, and on each setting that is on and could not be carried.
        format: the format that was read.
    """

    config: SamplerConfig
    notes: tuple[str, ...]
    format: str


def read_settings(
    data: Mapping[str, Any],
    program: Program,
    limits: Limits = DEFAULT_LIMITS,
    tool_format: ToolFormat | str | None = None,
) -> Imported:
    """Read one program's flat settings."""
    reader = _Reader(data, program, limits)
    return Imported(reader.config(tool_format), tuple(reader.notes), program.name)


def gguf_settings(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """The sampler settings among a GGUF file's metadata."""
    return {
        key.removeprefix(GGUF_PREFIX): value.decode(errors="replace") if isinstance(value, bytes) else value
        for key, value in metadata.items()
        if key.startswith(GGUF_PREFIX)
    }


def recommended_config(data: Mapping[str, Any], format: str) -> SamplerConfig | None:
    """The sampler in a model's generation config or GGUF metadata, if there is one and it is a chain."""
    program = PROGRAMS[format]
    data = gguf_settings(data) if program is GGUF else data
    if not any(key in program.keys and program.setting(key) not in ("max_tokens", "stop") for key in data):
        return None
    known = {key: value for key, value in data.items() if key in program.keys or key in program.refused}
    try:
        config = read_settings(known, program).config
    except SamplerError:  # beam search, say
        return None
    return config.replace(seed=SamplerConfig().seed)


class _Reader:
    def __init__(self, data: Mapping[str, Any], program: Program, limits: Limits) -> None:
        self.program = program
        self.limits = limits
        self.notes = [program.remark] if program.remark else []
        self.given = {key: value for key, value in data.items() if value is not None}  # null means unset
        self.key_of: dict[str, str] = {}
        check_data({key: value for key, value in self.given.items() if key not in program.ignored}, limits)
        if program is SILLYTAVERN and self.given.get(TAVERN_BAN_SWITCH) is False:
            for key in [key for key in program.text_bans if is_set(self.given.pop(key, None))]:
                self.notes.append(f"{key}: not carried and without effect, as {TAVERN_BAN_SWITCH} is off.")
        self._note_the_rest()
        self.settings = self._settings()

    def _note_the_rest(self) -> None:
        program = self.program
        for key, value in self.given.items():
            is_read = key in program.keys or key in program.text_bans or key in constraints.KEYS
            if is_read or key in program.ignored or not is_set(value):
                continue
            if key in program.refused:
                raise ConfigError(
                    program.refused[key], place=key, remedy="Take the setting out to import the rest."
                )
            if key in program.unsupported or key in ASKED_OF_THE_REPLY:
                off, reason = ASKED_OF_THE_REPLY.get(key) or (program.unsupported[key], "no step does that")
                if unquoted(value) not in off:
                    reason = program.reasons.get(key, reason)
                    self.notes.append(f"{key} is {shown(value)}, and is not carried: {reason}.")
            elif value != 0:
                constraints.refuse_hidden_constraint(key, value)
                self.notes.append(f"{key} is not carried: it is not a {program.name} setting that we know.")

    def _settings(self) -> Settings:
        fields: dict[str, Any] = {}
        for key in self.program.keys:
            setting = self.program.setting(key)
            value = self.given.get(key, self.program.defaults.get(key))
            # Where two keys mean one thing, the first that is on counts.
            is_off = fields.get(setting) in (None, Settings.model_fields[setting].default)
            if value is not None and is_off:
                entry = self.program.keys[key]
                fields[setting] = value if isinstance(entry, str) else self._converted(key, value, entry[1])
                self.key_of[setting] = key
        try:
            settings = Settings.model_validate(fields)
        except ValidationError as error:
            fault = error.errors()[0]
            key = self.key_of[str(fault["loc"][0])]
            raise self._wrong_shape(key, fault["msg"].removeprefix("Value error, ")) from None
        if self.program is WEBUI:
            settings.dry_window = settings.penalty_window
        if settings.dynatemp:
            low, high = settings.dynatemp_low, settings.dynatemp_high
            settings.temperature, settings.dynatemp_range = (
                round((low + high) / 2, 12),
                max(round((high - low) / 2, 12), 0),
            )
        return settings

    def _converted(self, key: str, value: Any, convert: Converter) -> Any:
        if isinstance(value, str) and len(value) > 2 * self.limits.max_values:  # it is a list, written out
            raise self.limits.exceeded("max_values", "There are too many values", key)
        try:
            return convert(value, lambda note: self.notes.append(f"{key} {note}."))
        except (AttributeError, KeyError, OverflowError, RecursionError, TypeError, ValueError) as error:
            raise self._wrong_shape(key, str(error)) from None

    def _wrong_shape(self, key: str, reason: str) -> ConfigError:
        return ConfigError(
            f"{shown(self.given[key])} is not a value for {key}: {reason}.",
            place=key,
            remedy=f"Write it as {self.program.name} saves it. A decimal number has a point, as in 0.7.",
        )

    def config(self, tool_format: ToolFormat | str | None) -> SamplerConfig:
        settings = self.settings
        self._refuse_searches()
        running = [stage for stage in self._order() if STAGES[stage].is_on(settings)]
        greedy = not settings.do_sample or (settings.temperature == 0 and "temperature" in running)
        if greedy:
            running, why_not = self._before_greedy(running), "the pick is greedy"
        elif terminal := next((stage for stage in running if stage in TERMINALS), None):
            running, why_not = running[: running.index(terminal) + 1], f"it does not run before {terminal}"
        else:
            why_not = "the list of samplers leaves it out"
        self._note_idle(running, why_not, greedy)
        self._note_defaults(running, greedy)

        steps = [*self._text_bans(), *(step for stage in running for step in self._steps(stage))]
        last = steps.pop() if running and running[-1] in TERMINALS else Greedy() if greedy else Dist()
        answer = constraints.read_constraint(self.given, self.program.name, self.limits)
        constraint, notes = with_tools(answer, self.given, self.program.name, tool_format, self.limits)
        self.notes += notes
        stops = settings.stop
        check_length(stops, "stop_strings", self.key_of.get("stop", ""))
        check_length(settings.stop_token_ids, "stop_token_ids", "stop_token_ids")
        if answer is not None and stops:  # beside tools alone, the text is free
            self.notes.append(f"{self.key_of['stop']} is not carried: it could cut a constrained text short.")
            stops = []
        return SamplerConfig(
            steps=steps,
            terminal=last,
            constraint=constraint,
            seed=settings.seed,
            max_tokens=settings.max_tokens if settings.max_tokens > 0 else None,
            stop_strings=stops,
            stop_token_ids=settings.stop_token_ids,
        )

    def _text_bans(self) -> Iterator[Step]:
        for key, convert in self.program.text_bans.items():
            texts = self._converted(key, self.given[key], convert) if is_set(self.given.get(key)) else []
            if blank := [text for text in texts if isinstance(text, str) and not text.strip()]:
                self.notes.append(f"{key} bans {shown(blank)}, which is not carried: it is only whitespace.")
            if phrases := [text for text in texts if not isinstance(text, str) or text.strip()]:
                try:
                    # Kobold lower-cases its bans, and SillyTavern's lists are written for it.
                    yield BanPhrases(
                        phrases=phrases, case_sensitive=self.program not in (KOBOLDCPP, SILLYTAVERN)
                    )
                except SamplerError as error:
                    error.place = key
                    raise
                self.notes.append(
                    f"{key} becomes ban_phrases, which bans {shown(phrases)} only as whole words."
                )

    def _refuse_searches(self) -> None:
        settings = self.settings
        if settings.num_beams > 1:
            raise ConfigError(
                "Beam search compares whole sequences, so it is not a chain of steps.",
                place="num_beams",
                remedy="Set num_beams to 1 to import the rest, which beam_search_kwargs can then run.",
            )
        if settings.penalty_alpha > 0 and settings.top_k > 1 and not settings.do_sample:
            raise ConfigError(
                "Contrastive search needs the model's hidden states, so it is not a chain of steps.",
                place="penalty_alpha",
                remedy="Set penalty_alpha to 0 to import the rest. The dry step also curbs repetition.",
            )
        if settings.penalty_alpha > 0:
            self.notes.append(
                "penalty_alpha is not carried: it acts only in contrastive search, which is off."
            )
        if settings.mirostat not in (0, 1, 2):
            raise self._wrong_shape(self.key_of["mirostat"], "It should be 0, 1 or 2")

    def _order(self) -> list[str]:
        settings, usual = self.settings, self.program.order
        listed = self._listed() if "order" in self.key_of else list(usual)
        key, is_tavern = self.key_of.get("order", "sampler_priority"), self.program is SILLYTAVERN
        if is_tavern:
            others = "".join(
                f", not {other}" for other in TAVERN_ORDERS if other in self.given and other != key
            )
            self.notes.insert(0, f"SillyTavern keeps an order for each back end. This one is {key}{others}.")
        if self.program is KOBOLDCPP or key == "sampler_order":
            order = _kobold_order(listed, settings)
        elif self.program.order_setting == "sorts":
            order = self._with_unlisted(listed)
            # Most of SillyTavern's back ends apply the temperature before mirostat, whatever the switch says.
            if (
                settings.temperature_last
                and key == "sampler_priority"
                and not (is_tavern and settings.mirostat)
            ):
                order.sort(key=lambda stage: _TEMPERATURES.index(stage) if stage in _TEMPERATURES else -1)
        else:
            order = llama_order(listed, settings)
        return [stage for stage in BEFORE_ANY_LIST if stage not in order] + order

    def _listed(self) -> list[str]:
        stages = []
        for name in self.settings.order:
            if stage := _STAGE_NAMES.get(name.lower().replace("_", "").replace("-", "")):
                stages.append(stage)
            elif name != "encoder_repetition_penalty":  # its own key is noted when it is on
                self.notes.append(f"{self.key_of['order']} lists {name!r}, which is not a step that we know.")
        self.settings.order = stages
        return stages

    def _with_unlisted(self, listed: list[str]) -> list[str]:
        """Lists from older versions lack steps that still run. Each goes after its usual predecessor."""
        order, place = list(dict.fromkeys(listed)), 0
        for stage in self.program.order:
            if stage not in order:
                order.insert(place, stage)
                if STAGES[stage].is_on(self.settings):
                    self.notes.append(
                        f"{self.key_of['order']} does not list {stage}, so it has its usual place."
                    )
            place = order.index(stage) + 1
        return order

    def _before_greedy(self, running: list[str]) -> list[str]:
        harmless = {stage for stage in running if keeps_the_best(STAGES[stage].unchecked(self.settings))}
        if self.settings.do_sample:
            running = running[: running.index("temperature")]
        else:  # without do_sample, no cut or temperature runs, even one that could change the pick
            running = [stage for stage in running if stage not in {*harmless, "typ_p", "smoothing"}]
        running = [stage for stage in running if stage not in TERMINALS]
        while running and running[-1] in harmless:
            running.pop()
        return running

    def _note_idle(self, running: list[str], why_not: str, greedy: bool) -> None:
        for name, stage in STAGES.items():
            if name in running or not stage.is_on(self.settings):
                continue
            if greedy and name == "temperature" and self.settings.temperature == 0:
                continue
            if keys := [key for key in self._keys(name) if key in self.given and key != "min_keep"]:
                self.notes.append(f"{', '.join(keys)}: not carried and without effect, as {why_not}.")

    def _note_defaults(self, running: list[str], greedy: bool) -> None:
        in_effect = {key for stage in running for key in self._keys(stage)} | (
            {"do_sample"} if greedy else set()
        )
        defaults = self.program.defaults
        if assumed := [
            f"{key} {defaults[key]}" for key in defaults if key in in_effect and key not in self.given
        ]:
            self.notes.append(
                f"Where the settings are silent, the program's defaults hold: {', '.join(assumed)}."
            )

    def _keys(self, stage: str) -> list[str]:
        return [
            self.key_of[setting] for setting in STAGES[stage].parameters.values() if setting in self.key_of
        ]

    def _steps(self, name: str) -> list[Step]:
        stage = STAGES[name]
        try:
            step = stage.make(self.settings)
        except SamplerError as error:
            error.place = self.key_of.get(stage.parameters.get(error.place.partition("[")[0], ""), name)
            raise
        if self.program is not OPENAI or not isinstance(step, Penalties):
            return [step]
        # vLLM's repetition penalty counts the prompt. OpenAI's two penalties count only the reply.
        scaling = step.model_copy(update={"penalty_freq": 0, "penalty_present": 0})
        subtracting = step.model_copy(update={"penalty_repeat": 1, "include_prompt": False})
        return [part for part in (scaling, subtracting) if not part.is_off]


def _kobold_order(listed: list[str], settings: Settings) -> list[str]:
    """The stages that koboldcpp runs for a `sampler_order`. Mirostat replaces it, and its dynamic range."""
    if settings.mirostat:
        settings.dynatemp_range = 0
        return ["dry", "penalties", "temperature", "smoothing", "mirostat_v1", "mirostat_v2"]
    if settings.adaptive_target > 0 and settings.min_p == 0 and settings.top_p == 1:
        settings.min_p = 0.002  # it never runs adaptive-p without a cut
    return ["dry", *listed, "xtc", "adaptive_p"]
