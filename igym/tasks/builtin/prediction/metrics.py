"""The competitions' metrics, as fractions, on arrays that are already aligned."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def balanced_accuracy(truth: Array, predicted: Array) -> float:
    """The mean recall over the classes that occur in `truth`."""
    _, classes, sizes = np.unique(truth, return_inverse=True, return_counts=True)
    return float(np.mean(np.bincount(classes, weights=truth == predicted) / sizes))


def average_precision(positive: Array, scores: Array) -> float:
    """Precision weighted by each rise in recall, not interpolated. 0 with no positives."""
    everything, wanted = np.sort(scores), np.sort(scores[positive])
    if not len(wanted):
        return 0.0
    hits = len(wanted) - np.searchsorted(wanted, wanted)
    return float(np.mean(hits / (len(everything) - np.searchsorted(everything, wanted))))


class Segments(NamedTuple):
    """Intervals of videos, as parallel arrays. Videos and labels are whole numbers from 0."""

    video: Array
    label: Array
    start: Array
    end: Array
    score: Array

    def take(self, rows: Array) -> "Segments":
        return Segments(*(column[rows] for column in self))


def detection_map(truth: Segments, predicted: Segments, thresholds: Sequence[float]) -> float:
    """ActivityNet's mean average precision, over the true classes and the IoU thresholds.

    Tied scores are ranked by video and time, so the order of a file never matters.
    """
    precisions = []
    for label in np.unique(truth.label):
        targets = truth.take(np.flatnonzero(truth.label == label))
        targets = targets.take(np.lexsort((targets.end, targets.start, targets.video)))
        found = _ranked(predicted.take(np.flatnonzero(predicted.label == label)))
        ranks, places, ious = _overlaps(found, targets)
        for threshold in thresholds:
            close = ious >= threshold
            hits = _claims(ranks[close].tolist(), places[close].tolist())
            precision = np.arange(1, len(hits) + 1) / (np.array(hits) + 1)
            # Interpolation: a hit takes the best precision at its own or any higher recall.
            precisions.append(np.maximum.accumulate(precision[::-1]).sum() / len(targets.video))
    return float(np.mean(precisions))


def _ranked(found: Segments) -> Segments:
    order = np.argsort(-found.score)
    same = np.flatnonzero(found.score[order[:-1]] == found.score[order[1:]])
    tied = np.union1d(same, same + 1)  # Sorting by several keys is slow, so only these are.
    ties = found.take(order[tied])
    order[tied] = order[tied][np.lexsort((ties.end, ties.start, ties.video, -ties.score))]
    return found.take(order)


def _overlaps(found: Segments, targets: Segments) -> tuple[Array, Array, Array]:
    """Each pair within a video: the prediction, the target and their IoU, by rank, then IoU."""
    starts = np.searchsorted(targets.video, np.arange(found.video.max(initial=0) + 2))
    first, counts = starts[found.video], np.diff(starts)[found.video]
    ranks = np.repeat(np.arange(len(counts)), counts)
    places = np.arange(len(ranks)) + np.repeat(first - (np.cumsum(counts) - counts), counts)
    one, other = found.take(ranks), targets.take(places)
    common = np.minimum(one.end, other.end) - np.maximum(one.start, other.start)
    union = (one.end - one.start) + (other.end - other.start) - common
    ious = np.divide(common, union, out=np.zeros(len(ranks)), where=common > 0)
    order = np.lexsort((-ious, ranks))
    return ranks[order], places[order], ious[order]


def _claims(ranks: list[int], places: list[int]) -> list[int]:
    """The predictions that claim a target. Each takes the first of its own that is still free."""
    hits: list[int] = []
    claimed = set()
    for rank, place in zip(ranks, places, strict=True):
        if place not in claimed and (not hits or hits[-1] != rank):
            claimed.add(place)
            hits.append(rank)
    return hits


class NGrams:
    """A text's character 1- to 4-grams, counted once for many comparisons."""

    def __init__(self, text: str) -> None:
        self.length = len(text)
        self.orders = [_numbered_grams(text, n) for n in range(1, 5)]


def _numbered_grams(text: str, n: int) -> set[tuple[str, int]]:
    """A text's n-grams, with repeats numbered so that clipped counting is an intersection."""
    counts = Counter(text[i : i + n] for i in range(len(text) - n + 1))
    return {(gram, repeat) for gram, count in counts.items() for repeat in range(count)}


def bleu(reference: NGrams, hypothesis: NGrams) -> float:
    """Unsmoothed sentence BLEU over characters."""
    product = 1.0
    for wanted, given in zip(reference.orders, hypothesis.orders, strict=True):
        matches = len(wanted & given)
        if not matches:
            return 0.0
        product *= matches / len(given)
    brevity = math.exp(min(0.0, 1 - reference.length / hypothesis.length))
    return brevity * math.pow(product, 0.25)
