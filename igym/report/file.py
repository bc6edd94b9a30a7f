"""The report as one file, which holds every run's details."""

from __future__ import annotations

import base64
import dataclasses
import zlib
from pathlib import Path

from igym.creativity import Judgement
from igym.errors import IGymError
from igym.formatting import as_json
from igym.report.details import Fields, RunDetails, node_outline
from igym.report.digest import Digest
from igym.report.judging import read_judging
from igym.report.output import replacing
from igym.report.overview import Overview
from igym.report.page import render_overview, render_page
from igym.report.pictures import Painter
from igym.report.privacy import Scrubber
from igym.report.run_set import Member, RunSet
from igym.report.texts import pack
from igym.runtime.journal.reader import RunRecord, open_run

TEXT_ALLOWANCE = 64_000_000
"""The most characters of prompts, replies, output and code in a report, over all its runs."""


def write_file(run_set: RunSet, path: Path) -> Overview:
    """Read every run of a set, and write their report."""
    scrub, painter, judging = Scrubber(run_set.folder), Painter(), read_judging(run_set)
    results = [member.result for member in run_set.members if member.result]
    for result in results:  # all at once, since each new folder makes a new pattern
        scrub.learn(result)
    allowance = TEXT_ALLOWANCE // max(len(results), 4)
    digests, packed = [], {}
    for number, member in enumerate(run_set.members):
        try:
            run = open_run(member.folder) if member.result else None
        except IGymError as error:
            if run_set.single:
                raise
            run, member = None, member.unreadable(error)
        if run is None:
            digests.append(Digest(number, member, None))
            continue
        member = dataclasses.replace(member, result=run.result)  # a live run has moved on
        judgement, best = judging.judgements.get(member.name), member.name in run_set.best
        scrub.learn(run)
        picture = painter.draw(run, essential=best or run_set.single)
        digest = Digest.of(number, member, judgement, run)
        digests.append(dataclasses.replace(digest, picture=picture.uri if best else None))
        data = as_json(
            pack({**_whole(member, run, judgement), "picture": picture}, scrub, allowance)
        )
        packed[number] = base64.b64encode(zlib.compress(data, 3)).decode()
    overview = Overview(run_set, digests, judging, scrub)
    with replacing(path) as file:
        parts = render_page(overview, render_overview(overview), packed)
        file.writelines(part.encode(errors="replace") for part in parts)
    return overview


def _whole(member: Member, run: RunRecord, judgement: Judgement | None) -> Fields:
    details = RunDetails(run)
    measures = judgement.by_attempt if judgement else {}
    nodes = [(attempt, measures.get(attempt.id)) for attempt in run.attempts]
    steps = zip(details.outlines, run.steps, strict=True)
    return {
        **details.head(member, judgement),
        "nodes": [{**node_outline(*node), "body": details.node_body(*node)} for node in nodes],
        "steps": [{**outline, "body": details.step_body(step)} for outline, step in steps],
    }
