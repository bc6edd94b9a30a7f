"""The Perception Test's temporal action localisation challenge."""

from __future__ import annotations

import json
from contextlib import suppress
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from igym.tasks.builtin.prediction.competition import UNTRIED, Predictions, leaderboard, read_ids
from igym.tasks.guest.files import MB, read_members, short
from igym.tasks.guest.verdict import Infeasible
from igym.tasks.methods import MethodFile

if TYPE_CHECKING:
    from igym.tasks.builtin.prediction.metrics import Array, Segments

KEY = "action_localisation"
CLASSES = 63
THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5)
MOST_SEGMENTS = 2000
LATEST = 86_400
"""A day, in seconds. The data set's own files count in smaller units, which would score 0."""

INSTRUCTION = f"""
Find the actions in each video: when each begins and ends, and which of {CLASSES} classes it is.
Actions may overlap. `data/` holds the videos or their features, and labelled training videos; look
there first, and read any README. `data/test.csv` lists the test videos by `video_id`.

Write `submission.json`, with an entry for every test video:

    {{"VIDEO_ID": {{"{KEY}": [{{"label": 7, "score": 0.9, "timestamps": [1.5, 4.25]}}]}}}}

`label` is a class from 0 to {CLASSES - 1}, `score` is your confidence, and `timestamps` are the
start and end in seconds. A video may have from 0 to {MOST_SEGMENTS:,} segments.

A class's segments are ranked by confidence. One is a hit if its intersection over union with a
true segment of that class, not yet hit, reaches a threshold. The score is 100 times the
interpolated average precision, averaged over the classes and the thresholds 0.1, 0.2, 0.3, 0.4 and
0.5. Higher is better. The test labels are hidden: hold out training videos to estimate it.
"""


class ActionLocalisation(Predictions[list[str], "Segments", "Segments"]):
    name = "pttalc"
    title = "Find when which actions happen in videos"
    metric = "mean average precision, %"
    max_bytes = 1024 * MB
    layout = (
        "visible/test.csv (video_id), hidden/labels.json (as a submission, without scores) and "
        "the videos or their features in visible/"
    )
    best = leaderboard(48.59, "2025", "Perception Test Challenge, ICCV 2025")
    comparable = False
    caveats = (
        UNTRIED,
        "No gain is reported: the 2025 leaderboard merged actions with sounds, and this task "
        "scores actions alone.",
    )
    methods = MethodFile(__file__, "pttalc_methods.toml")

    def instruction(self) -> str:
        return INSTRUCTION

    def read_test(self, visible: Path) -> list[str]:
        return read_ids(visible / "test.csv", "video_id")

    def read_answer(self, path: Path, test: list[str]) -> Segments:
        return _read_segments(path, test, scored=True)

    def read_truth(self, hidden: Path, test: list[str]) -> Segments:
        truth = _read_segments(hidden / "labels.json", test, scored=False)
        if not len(truth.video):
            raise Infeasible("labels.json has no segments.")
        return truth

    def measure(self, truth: Segments, answer: Segments) -> float:
        from igym.tasks.builtin.prediction.metrics import detection_map

        return 100 * detection_map(truth, answer, THRESHOLDS)

    def example(self, path: Path) -> None:
        segment = {"label": 0, "score": 1.0, "timestamps": [0.0, 1.0]}
        path.write_text(json.dumps({video: {KEY: [segment]} for video in self.test_set()}))


def _read_segments(path: Path, videos: list[str], *, scored: bool) -> Segments:
    import numpy as np

    from igym.tasks.builtin.prediction.metrics import Segments

    tables = []
    for video, entry in zip(videos, read_members(path, videos, "video"), strict=True):
        where = f"{path.name}, video {short(video)}"
        segments = entry.get(KEY) if isinstance(entry, dict) else None
        if not isinstance(segments, list):
            raise Infeasible(f'{where}: the entry must be {{"{KEY}": [...]}}.')
        if len(segments) > MOST_SEGMENTS:
            raise Infeasible(f"{where}: there are more than {MOST_SEGMENTS:,} segments.")
        if (table := _numbers(segments, scored)) is None:
            at = next(at for at, each in enumerate(segments) if _numbers([each], scored) is None)
            raise Infeasible(
                f"{where}, segment {at + 1}: it needs a label number, "
                f"{'a score ' * scored}and timestamps [start, end], not {short(segments[at])}."
            )
        tables.append(table)
    owners = np.repeat(np.arange(len(videos)), [table.shape[1] for table in tables])
    label, start, end, score = np.concatenate(tables, axis=1)
    rules = {
        f"label must be a whole number from 0 to {CLASSES - 1}": np.isin(label, range(CLASSES)),
        "score must be finite": np.isfinite(score),
        f"timestamps must be seconds, from 0 to {LATEST:,}": (
            (np.minimum(start, end) >= 0) & (np.maximum(start, end) <= LATEST)
        ),
        "it ends before it starts": start <= end,
    }
    for rule, kept in rules.items():
        if not kept.all():
            row = kept.argmin()
            number = row - np.searchsorted(owners, owners[row]) + 1
            video = short(videos[owners[row]])
            raise Infeasible(f"{path.name}, video {video}, segment {number}: {rule}.")
    return Segments(owners, label.astype(np.int8), start, end, score)


def _numbers(segments: list[Any], scored: bool) -> Array | None:
    """The segments' labels, starts, ends and scores, as four rows. None if any is malformed."""
    import numpy as np

    with suppress(KeyError, TypeError, ValueError, OverflowError):
        numbers = [each["label_id"] if "label_id" in each else each["label"] for each in segments]
        times = list(map(itemgetter("timestamps"), segments))
        numbers += [start for start, _ in times] + [end for _, end in times]
        numbers += map(itemgetter("score"), segments) if scored else [1] * len(segments)
        # The organisers' baseline quotes its numbers.
        if set(map(type, times)) <= {list} and set(map(type, numbers)) <= {int, float, str}:
            return np.fromiter(numbers, float, len(numbers)).reshape(4, -1)
    return None


load = ActionLocalisation.load
