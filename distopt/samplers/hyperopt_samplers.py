"""Adapters for hyperopt's algorithms, which read a job's history as `hyperopt.Trials`."""

from functools import cached_property
from types import ModuleType
from typing import Any, ClassVar

from hyperopt import STATUS_NEW, STATUS_OK, Domain, Trials, anneal, rand, tpe
from hyperopt.base import spec_from_misc

from distopt.samplers import Sampler, SampleRequest
from distopt.schemas import Point
from distopt.schemas.history import History
from distopt.search_space.hyperopt_expressions import build_trial_misc, to_hyperopt_expression


class HyperoptSampler(Sampler):
    algorithm: ClassVar[ModuleType]
    """A module with hyperopt's `suggest` function. `tpe` loads scipy when it is first used."""

    def sample_params(self, request: SampleRequest) -> list[Point]:
        """Sample one point per call: tpe has no batches, and anneal's fail on nested spaces."""
        trials = _LazyTrials(request.history, list(self.space.index_by_label))
        first_trial_id = len(request.history.records) + 1
        seed = int(request.rng.integers(2**31))
        documents = (
            self.algorithm.suggest([first_trial_id + index], self._domain, trials, seed + index)[0]
            for index in range(request.point_count)
        )
        specs = (spec_from_misc(document["misc"]) for document in documents)
        return [{label: float(value) for label, value in spec.items()} for spec in specs]

    @cached_property
    def _domain(self) -> Any:
        return Domain(None, to_hyperopt_expression(self.space.root))


class TpeSampler(HyperoptSampler):
    name = "tpe"
    algorithm = tpe
    max_batch_size = 4  # each point takes almost a second in a long job


class AnnealSampler(HyperoptSampler):
    name = "anneal"
    algorithm = anneal
    max_batch_size = 16


class RandomSampler(HyperoptSampler):
    name = "random"
    algorithm = rand


class _LazyTrials(Trials):  # type: ignore[misc]
    """A view of a history, whose trial documents are built on first access."""

    def __init__(self, history: History, labels: list[str]) -> None:
        super().__init__(refresh=False)
        self._history = history
        self._labels = labels

    @cached_property
    def _trials(self) -> list[Any]:
        trials = self._history.trials
        miscs = [
            build_trial_misc(number, record.task.point, self._labels)
            for number, record in trials.items()
        ]
        results = [
            {"status": STATUS_OK, "loss": record.result.loss}
            if record.state == "done"
            else {"status": STATUS_NEW}
            for record in trials.values()
        ]
        return list(self.new_trial_docs(list(trials), [None] * len(trials), results, miscs))
