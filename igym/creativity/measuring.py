"""All the measures of one subject."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Awaitable, Sequence
from itertools import accumulate, combinations
from statistics import fmean
from typing import TYPE_CHECKING, Any, TypeVar

from igym.creativity import formulas
from igym.creativity.inputs.known import methods_of
from igym.creativity.inputs.solutions import Solution, Unreadable, read_file
from igym.creativity.inputs.subjects import JudgingSubject, SubjectEpisode
from igym.creativity.llm_judge import prompts
from igym.creativity.llm_judge.client import NotJudged, together
from igym.creativity.llm_judge.judge import Judge, Measure
from igym.creativity.results import EpisodeMeasures
from igym.creativity.storage.files import digest

if TYPE_CHECKING:
    from igym.creativity.embedding.corpus import Corpus, Neighbour
    from igym.creativity.embedding.embedders import Embedder, Vector

T = TypeVar("T")
Fields = dict[str, Any]

_EPISODES_AT_ONCE = 16
"""Each holds a prompt with all earlier ones."""
_MOST_FOR_DIVERSITY = 20
"""Its calls grow with the square of the references."""


class Measuring:
    """Works out one subject's novelty, creativity and embedding distances."""

    def __init__(
        self,
        subject: JudgingSubject,
        references: Sequence[Solution],
        judge: Judge | None,
        embedder: Embedder | None,
        corpus: Corpus | None,
    ) -> None:
        self._subject = subject
        self._references = references
        self._judge = judge
        self._embedder = embedder
        self._corpus = corpus
        self._places = asyncio.Semaphore(_EPISODES_AT_ONCE)
        self._best = list(accumulate(subject.episodes, lambda *two: subject.best_of(two) or two[1]))
        """The best episode so far, after each episode."""
        self._vectors: dict[int, Vector] = {}
        self._to_earlier: dict[int, float] = {}
        """The embedding distance to the nearest earlier episode. Both are by attempt."""
        self._own_keys: set[str] = set()
        """Of the corpus's solutions that are the subject's own."""

    async def fields(self, *, diversity: bool) -> Fields:
        """The subject's part of a `Judgement`."""
        subject, failures = self._subject, dict[str, str]()
        await self._embed()
        # First, so that a tight limit still buys the headline figure.
        answer = await self._answer(failures)
        episodes = await together(map(self._episode, range(len(subject.episodes))))
        checked = subject.attempts and all(each.verdict for each in subject.episodes)
        return {
            **answer,
            "episodes": episodes,
            "diversity": await self._diversity(failures) if diversity else None,
            "attempts": subject.attempts,
            "feasible_share": len(episodes) / subject.attempts if checked else None,
            "not_judged": failures,
        }

    async def episodes(self) -> list[EpisodeMeasures]:
        """The measures of each episode alone, as for a human trajectory."""
        await self._embed()
        return await together(map(self._episode, range(len(self._subject.episodes))))

    async def _embed(self) -> None:
        subject = self._subject
        episodes = [each for each in subject.episodes if each.solution.parts]
        if not self._embedder or not episodes:
            return
        from igym.creativity.embedding.embedders import cosine_distance, essence

        solutions = [each.solution for each in episodes]
        rows = await self._embedder.solutions(solutions, subject.task)
        self._vectors = {each.attempt: row for each, row in zip(episodes, rows, strict=True)}
        distances = (cosine_distance(rows[n], rows[:n]) for n in range(1, len(rows)))
        later = [each.attempt for each in episodes[1:]]
        self._to_earlier = await asyncio.to_thread(dict, zip(later, distances, strict=True))
        if self._corpus:
            self._own_keys = self._corpus.keys_under(subject.path)
            if subject.kind == "trajectory":  # a corpus is indexed without a task
                self._own_keys |= await asyncio.to_thread(set, map(digest, map(essence, solutions)))

    async def _answer(self, failures: dict[str, str]) -> Fields:
        answer = self._subject.answer
        if answer is None:
            judged = {"novelty": 0.0, "innovation_class": "unsuccessful"} if self._judge else {}
            return {"feasible": False, **judged}
        distances = await self._distances(answer, failures)
        novelty = self._novelty(answer, distances)
        nearest = distances.get(novelty.get("nearest", ""))
        return {
            "answer": answer.attempt,
            "feasible": answer.verdict.get("feasible"),
            "gain": answer.verdict.get("gain"),
            **novelty,
            "unbounded": not self._references,
            "distances": {name: each and each.value for name, each in distances.items()},
            "dimensions": nearest.dimensions if nearest else {},
            "reference_embedding_distance": await self._reference_embedding_distance(answer),
        }

    async def _distances(
        self, episode: SubjectEpisode, failures: dict[str, str]
    ) -> dict[str, Measure | None]:
        if not (judge := self._judge):
            return {}
        measures = await together(
            _or_none(judge.distance(episode.solution, reference), failures, "novelty")
            for reference in self._references
        )
        return {each.name: m for each, m in zip(self._references, measures, strict=True)}

    def _novelty(self, episode: SubjectEpisode, distances: dict[str, Measure | None]) -> Fields:
        judged = {name: measure for name, measure in distances.items() if measure}
        # A reference that was not judged may be the nearest, so the others give only a bound.
        if not self._judge or len(judged) < len(distances):
            return {}
        fields: Fields = {}
        if judged:
            name = min(judged, key=lambda name: judged[name].value)
            nearest = judged[name]
            fields = {"novelty": nearest.value, "novelty_spread": nearest.spread, "nearest": name}
        task, verdict = self._subject.task, episode.verdict
        fields["innovation_class"] = formulas.innovation_class(
            verdict.get("gain"),
            verdict.get("ratio"),
            fields.get("novelty", math.inf),
            task.tie if task else 0.0,
        )
        return fields

    async def _reference_embedding_distance(self, answer: SubjectEpisode) -> float | None:
        alike = [each for each in self._references if each.has_code == answer.solution.has_code]
        if not (self._embedder and alike and answer.attempt in self._vectors):
            return None
        from igym.creativity.embedding.embedders import cosine_distance

        rows = await self._embedder.solutions(alike, self._subject.task)
        return cosine_distance(self._vectors[answer.attempt], rows)

    async def _diversity(self, failures: dict[str, str]) -> float | None:
        references = methods_of(self._subject.task) or self._references
        if not self._judge or not 2 <= len(references) <= _MOST_FOR_DIVERSITY:
            return None
        pairs = together(self._judge.distance(*pair) for pair in combinations(references, 2))
        measures = await _or_none(pairs, failures, "diversity")
        return fmean(measure.value for measure in measures) if measures else None

    async def _episode(self, number: int) -> EpisodeMeasures:
        episode, failures = self._subject.episodes[number], dict[str, str]()

        async def novelty() -> Fields:
            return self._novelty(episode, await self._distances(episode, failures))

        async with self._places:
            parts = await together(
                [
                    novelty(),
                    self._step(number, failures),
                    self._personal(number, failures),
                    self._historical(episode, failures),
                    self._summary(episode, failures),
                ]
            )
        return EpisodeMeasures(
            episode=number,
            attempt=episode.attempt,
            name=None if self._subject.kind == "run" else episode.solution.name,
            score=episode.verdict.get("score"),
            gain=episode.verdict.get("gain"),
            impact=episode.verdict.get("impact"),
            embedding_distance=self._to_earlier.get(episode.attempt),
            **{name: value for part in parts for name, value in part.items()},
            not_judged=dict(sorted(failures.items())),
        )

    async def _summary(self, episode: SubjectEpisode, failures: dict[str, str]) -> Fields:
        if not self._judge:
            return {}
        described = await _or_none(self._judge.describe(episode.solution), failures, "summary")
        return {"summary": described and described.overview}

    async def _step(self, number: int, failures: dict[str, str]) -> Fields:
        """Gain and novelty against the answer that stood before: InnoGym's figure 6a."""
        if not number:
            return {}
        subject = self._subject
        episode, previous = subject.episodes[number], self._best[number - 1]
        fields: Fields = {"previous": previous.attempt}
        now, before = subject.merit(episode), subject.merit(previous)
        if now is not None and before is not None:
            fields["step_gain"] = now - before
        if self._judge:
            asking = self._judge.distance(episode.solution, previous.solution)
            measure = await _or_none(asking, failures, "step_novelty")
            fields["step_novelty"] = measure and measure.value
        return fields

    async def _personal(self, number: int, failures: dict[str, str]) -> Fields:
        if not self._judge:
            return {}
        *earlier, solution = (each.solution for each in self._subject.episodes[: number + 1])
        if not earlier:
            return _level("p", Measure(formulas.FIRST_EPISODE, reason="The first episode."))
        asking = self._judge.creativity(prompts.P_CREATIVITY, solution, earlier)
        return _level("p", await _or_none(asking, failures, "p_creativity"))

    async def _historical(self, episode: SubjectEpisode, failures: dict[str, str]) -> Fields:
        fields: Fields = {}

        async def measure(corpus: Corpus, embedder: Embedder) -> Measure | None:
            prose = None
            if self._judge and corpus.has_prose and episode.solution.has_code:
                described = await self._judge.describe(episode.solution)
                (prose,) = await embedder.texts([described.text("overview", "workflow", "details")])
            vector = self._vectors[episode.attempt]
            neighbours = corpus.nearest(vector, prose, self._own_keys)
            if not neighbours:
                raise NotJudged("The corpus holds nobody else's solution.")
            fields["neighbours"] = [each.name for each in neighbours]
            fields["corpus_embedding_distance"] = min(each.distance for each in neighbours)
            if not self._judge:
                return None
            humans = await asyncio.to_thread(lambda: list(map(_read, neighbours)))
            return await self._judge.creativity(prompts.H_CREATIVITY, episode.solution, humans)

        if self._corpus and self._embedder and episode.attempt in self._vectors:
            level = await _or_none(measure(self._corpus, self._embedder), failures, "h_creativity")
            fields |= _level("h", level)
        return fields


def _level(kind: str, measure: Measure | None) -> Fields:
    if measure is None:
        return {}
    values = {"creativity": measure.value, "spread": measure.spread, "reason": measure.reason}
    return {f"{kind}_{name}": value for name, value in values.items()}


def _read(neighbour: Neighbour) -> Solution:
    try:
        return Solution(neighbour.name, tuple(read_file(neighbour.path, neighbour.name)))
    except Unreadable as reason:
        raise NotJudged(f"{neighbour.name} has changed since it was indexed: {reason}.") from None


async def _or_none(work: Awaitable[T], failures: dict[str, str], measure: str) -> T | None:
    try:
        return await work
    except NotJudged as reason:
        failures.setdefault(measure, str(reason))
        return None
