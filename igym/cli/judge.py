"""The command `igym judge`, and the options that `igym calibrate` shares with it."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeVar

import click

from igym.cli import options
from igym.cli.options import option
from igym.cli.output import columns, echo_json, json_option
from igym.cli.summary import nearby, spending
from igym.formatting import count, number, plain

if TYPE_CHECKING:
    from igym.creativity import EpisodeMeasures, Judgement, JudgingProgress

T = TypeVar("T")

judge_options: Callable[[Any], Any] = options.group(
    option("-m --judge MODEL", "The model that rates. Without one, only embeddings are measured."),
    options.base_url_option,
    options.model_settings_option,
    option("--embedder MODEL", "lexical, local, its folder, or an API's model. [lexical]"),
    option("--embedder-url URL", "The embedding model's server."),
    option(
        "--both-orders/--one-order",
        "Show the judge each pair in both orders, or in one. [both]",
        default=True,
    ),
    option(
        "--repeats N",
        "How many times the judge rates each pair. [1]",
        type=click.IntRange(1),
        default=1,
    ),
    option(
        "-n --concurrency N", "The most calls in flight. [16]", type=click.IntRange(1), default=16
    ),
    option("--call-limit N", "The most model calls.", type=options.COUNT),
    option("--token-limit N", "The most model tokens.", type=options.COUNT),
    option("--cost-limit USD", "The most spending on models.", type=float),
    option("--time-limit 1h", "The longest time in which the judge is called."),
    json_option,
)


def watched(start: Callable[..., Awaitable[T]], given: dict[str, Any]) -> T:
    """Call `start` with the options, and see it through with progress on stderr."""
    from igym.cli.running import Signalled, until_signal

    settings = options.model_settings(given["model_settings"])
    meter = _Meter()
    try:
        return until_signal(start(**{**given, "model_settings": settings}, watch=meter.show))
    except Signalled:
        meter.say("Stopped. The same command goes on from here.")
        raise
    finally:
        meter.say(None)


class _Meter:
    """One live line on a terminal, and a line every few seconds anywhere else."""

    def __init__(self) -> None:
        self._live = sys.stderr.isatty()
        self._shown: dict[str, float] = {}

    def say(self, text: str | None) -> None:
        if self._live:
            click.echo("\r\x1b[K", err=True, nl=False)
        if text:
            click.echo(plain(text), err=True)

    def show(self, progress: JudgingProgress) -> None:
        if progress.note:
            self.say(progress.note)
        last = self._shown.get(progress.stage)
        indexed = progress.stage == "indexing" and progress.done == progress.total
        if last is None or indexed or monotonic() - last > (0.1 if self._live else 5):
            self._shown[progress.stage] = monotonic()
            line = f"{progress.stage}: {progress.done:,} of {progress.total:,} "
            line += "files" if progress.stage == "indexing" else "requests"
            line += f", {spending(progress.spent)}" if progress.spent.calls else ""
            self.say(None)
            click.echo(line, err=True, nl=not self._live)


@click.command("judge")
@click.argument("folders", nargs=-1, metavar="DIR..")
@option("-t --task TASK", "What a solution from elsewhere solves.")
@option("--corpus DIR", "Human solutions, for H-creativity.")
@option(
    "--reference PATH", "A known solution to measure novelty against.", "references", multiple=True
)
@option("--human DIR", "A folder of one person's successive solutions.", "humans", multiple=True)
@option("--diversity", "Also compare the known solutions with each other.", is_flag=True)
@option("--accept", "Then add each feasible answer to the known set.", is_flag=True)
@judge_options
def command(accept: bool, as_json: bool, **given: Any) -> None:
    """Measure the novelty and creativity of runs, and of solutions from elsewhere.

    Every reply is cached: after a crash or a limit, the same command pays only for the rest.
    """
    from igym.creativity import add_known, judge

    async def work(**arguments: Any) -> list[Judgement]:
        judgements = await judge(**arguments)
        for each in judgements if accept else ():
            if each.answer is None or each.kind == "trajectory":
                click.echo(plain(f"{each.folder} has no answer to accept."), err=True)
            else:
                file = await add_known(each.folder, task=given["task"])
                click.echo(plain(f"Added {each.folder} to the known set, as {file}"), err=True)
        return judgements

    judgements = watched(work, given)
    if not as_json:
        click.echo("\n\n".join(map(_describe, judgements)))
    elif len(judgements) == 1:
        echo_json(judgements[0].to_dict())
    else:
        echo_json({"runs": [each.to_dict() for each in judgements]})


def _measure(value: float | None, spread: float | None = None) -> str:
    text = number(value, ".4g")
    return f"{text} (spread {spread:.3g})" if spread else text


def _describe(judgement: Judgement) -> str:
    judge = judgement.judge and judgement.judge + " (scripted replies)" * judgement.scripted
    share, attempts = judgement.feasible_share, count(judgement.attempts, "attempt")
    everyone = [*judgement.episodes, *(e for human in judgement.humans for e in human.episodes)]
    reasons = [*judgement.not_judged.values()]
    reasons += [why for each in everyone for why in each.not_judged.values()]
    to_reference, diversity = judgement.reference_embedding_distance, judgement.diversity
    spent = f"{spending(judgement.spent)}; with cached: {spending(judgement.usage)}"
    rows = [
        (judgement.kind, nearby(Path(judgement.folder))),
        ("task", judgement.task),
        ("judge", judge or "none, so no novelty or creativity: name one with --judge"),
        ("embedder", judgement.embedder),
        ("novelty", judge and _novelty(judgement)),
        ("class", judgement.innovation_class),
        ("embedding", to_reference is not None and f"{to_reference:.4g} to the nearest reference"),
        (
            "references",
            diversity is not None and f"{diversity:.4g} apart from each other, on average",
        ),
        ("feasible", share is not None and f"{share:.0%} of {attempts}"),
        ("spent", judge and spent),
        *(("not judged", reason) for reason in dict.fromkeys(reasons)),
        *(("skipped", f"{name}: {why}") for name, why in list(judgement.skipped.items())[:10]),
        ("skipped", len(judgement.skipped) > 10 and f"{len(judgement.skipped) - 10:,} more"),
        ("next", judgement.status != "finished" and "the same command asks only for the rest"),
    ]
    sections = [columns([row for row in rows if row[1]]), _table(judgement.episodes)]
    sections += [f"human {plain(h.name)}\n{_table(h.episodes)}" for h in judgement.humans]
    return "\n\n".join(filter(None, sections))


def _novelty(judgement: Judgement) -> str:
    if judgement.feasible is False:
        return "0: there is no feasible answer"
    if judgement.unbounded:
        return "unbounded: no solution is known. Name one with --reference PATH"
    if judgement.novelty is None:
        return "not judged"
    unchecked = "" if judgement.feasible else "; feasibility was not checked"
    value = _measure(judgement.novelty, judgement.novelty_spread)
    return f"{value} of 100, nearest to {judgement.nearest}{unchecked}"


def _table(episodes: Sequence[EpisodeMeasures]) -> str:
    def judged(each: EpisodeMeasures, name: str, spread: float | None) -> str:
        return "not judged" if name in each.not_judged else _measure(getattr(each, name), spread)

    rows = [
        {
            "episode": each.name or str(each.episode),
            "score": number(each.score, ".8g"),
            "impact": _measure(each.impact),
            "novelty": judged(each, "novelty", each.novelty_spread),
            "step gain": number(each.step_gain, "+.4g"),
            "step novelty": judged(each, "step_novelty", None),
            "P-creativity": judged(each, "p_creativity", each.p_spread),
            "H-creativity": judged(each, "h_creativity", each.h_spread),
            "embedding distance": _measure(each.embedding_distance),
            "to the corpus": _measure(each.corpus_embedding_distance),
        }
        for each in episodes
    ]
    if not rows:
        return ""
    filled = [name for name in rows[0] if any(row[name] != "-" for row in rows)]
    return columns([filled, *([row[name] for name in filled] for row in rows)])
