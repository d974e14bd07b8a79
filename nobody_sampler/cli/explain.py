"""`explain`: what each step does to a real model's next token, as bars."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated

import typer
from rich.bar import Bar
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from nobody_sampler.cli import options
from nobody_sampler.cli.output import harmless, result
from nobody_sampler.cli.trace import overruled_lines, stream
from nobody_sampler.sampling.reports import StepReport

_TOKEN_WIDTH = 22
_WIDEST = 100


def explain(
    prompt: options.Prompt,
    model: options.Model = options.DEFAULT_MODEL,
    preset: options.Preset = None,
    changes: options.Changes = None,
    json_schema: options.SchemaFile = None,
    regex: options.Pattern = None,
    grammar: options.GrammarSource = None,
    top: Annotated[int, typer.Option(metavar="N", min=1, help="How many tokens to draw for each step.")] = 5,
    seed: options.Seed = None,
    system: options.System = None,
) -> None:
    """Show what each step does to the model's next token, and which values a schema overrules."""
    constraint = options.chosen_constraint(json_schema, regex, grammar)
    message = options.message(prompt)
    chat = options.open_chat(model, preset, changes, system, constraint=constraint, seed=seed)
    draw(chat.explain(message, leading=top), Console())
    if (held_to := chat.sampler_config.constraint) is not None and held_to.has_values:
        options.limit_tokens(chat)
        result("\nThe whole answer:")
        stream(reply := chat.ask(message))
        result("\n".join(overruled_lines(reply)) or "No value was overruled.")


def draw(reports: Sequence[StepReport], console: Console) -> None:
    """Everything is printed as `Text`, which rich never reads as markup."""
    for before, report in zip([None, *reports], reports, strict=False):
        if before is not None:
            console.print()
        heading = Text(harmless(report.label), "bold")
        if before and (before.survivors, before.leading) == (report.survivors, report.leading):
            verdict = (
                "picks from the tokens above" if report is reports[-1] else "no change to the tokens above"
            )
            console.print(heading, Text(verdict, "dim"), sep="  ")
        else:
            console.print(heading, Text(_summary(before, report), "dim"), sep="  ")
            console.print(_bars(report), width=min(console.width, _WIDEST))
        if report.note:
            console.print(Text(report.note, "italic"))


def _summary(before: StepReport | None, report: StepReport) -> str:
    count = f"{report.survivors:,} token{'s' * (report.survivors != 1)}"
    if before is not None and before.survivors != report.survivors:
        count = f"{before.survivors:,} → {count}"
    return f"{count}, {_percent(report.probability_kept)} of the probability, entropy {report.entropy:.2f}"


def _bars(report: StepReport) -> Table:
    token_column = Column(width=_TOKEN_WIDTH, no_wrap=True, justify="right")
    # The gaps are in the columns, since rich's releases disagree on whether padding is part of a width.
    table = Table.grid(
        token_column, Column(width=7, justify="right"), Column(width=1), Column(ratio=1), expand=True
    )
    for token in report.leading:
        table.add_row(
            Text(repr(token.text)),
            Text(_percent(token.probability)),
            "",
            Bar(1, 0, token.probability, color="cyan"),
        )
    if (others := report.survivors - len(report.leading)) > 0:
        rest = max(0.0, 1 - sum(token.probability for token in report.leading))
        table.add_row(Text(f"{others:,} more"), Text(_percent(rest)), "", Bar(1, 0, rest), style="dim")
    return table


def _percent(share: float) -> str:
    return "<0.1%" if share < 0.0005 else f"{share:.1%}"
