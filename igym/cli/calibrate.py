"""`igym calibrate`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from igym.cli.judge import judge_options, watched
from igym.cli.options import option
from igym.cli.output import columns, echo_json
from igym.cli.summary import spending
from igym.formatting import number

if TYPE_CHECKING:
    from igym.creativity import Calibration, Estimate


@click.command("calibrate")
@option("--ratings CSV", "Your ratings, in the columns a, b and rating.")
@option("-t --task TASK", "What the rated solutions solve.")
@option("--triplets", "With --ratings, use triplets too.", is_flag=True, default=None)
@judge_options
def command(as_json: bool, **given: Any) -> None:
    """Measure a judge, or the embedding distance, on bundled triplets or against your ratings.

    A triplet is a program, a disguised copy and another algorithm. They are model-written.
    """
    from igym.creativity import calibrate

    result = watched(calibrate, given)
    if as_json:
        echo_json(result.to_dict())
    else:
        click.echo(_describe(result))


def _describe(result: Calibration) -> str:
    about = [("embedder", result.embedder)]
    if result.judge:
        about = [("judge", result.judge + " (scripted replies)" * result.scripted)]
        about.append(("spent", spending(result.spent)))
    about += [("not judged", reason) for reason in result.not_judged]
    about += [("skipped", f"{name}: {reason}") for name, reason in result.skipped.items()]
    sections = [columns(about)]
    if result.triplets:
        head = ["model-written triplets", "judged", "copy nearer [95%]", "to copy", "to other"]
        rows = [
            [
                half.replace("_", " "),
                f"{each.judged} of {each.count}",
                _estimate(each.copy_nearer, ".0%"),
                number(each.mean_copy, ".3g"),
                number(each.mean_other, ".3g"),
            ]
            for half, each in result.triplets.items()
        ]
        sections.append(columns([head, *rows]))
    if ratings := result.ratings:
        names = ("spearman", "pearson", "kendall")
        rows = [[name.title(), _estimate(getattr(ratings, name), ".2f")] for name in names]
        head = ["your ratings", f"{ratings.judged} of {ratings.count} pairs judged [95%]"]
        sections.append(columns([head, *rows]))
    return "\n\n".join(sections)


def _estimate(estimate: Estimate, form: str) -> str:
    if estimate.value is None:
        return "undefined"
    interval = "" if estimate.low is None else f" [{estimate.low:{form}}, {estimate.high:{form}}]"
    return f"{estimate.value:{form}}{interval}"
