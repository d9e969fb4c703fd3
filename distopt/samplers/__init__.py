"""Samplers, which choose the points of the search space to try. Modules here are discovered."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from importlib import import_module
from pkgutil import iter_modules
from typing import ClassVar

import numpy as np

from distopt.errors import make_unknown_name_error
from distopt.schemas import JobSpec, Point, TrialRecord
from distopt.schemas.history import History
from distopt.search_space.distributions import SearchSpace


@dataclass(frozen=True)
class SampleRequest:
    history: History
    rung: int
    point_count: int
    rng: np.random.Generator
    is_timed: bool
    """If False, the result must not depend on trial durations, so that it is reproducible."""


class Sampler(ABC):
    """A search algorithm. Its state may only be a cache: another process can take over the job."""

    name: ClassVar[str]
    """The value of `--algo` that selects it."""
    max_batch_size: ClassVar[int] = 64
    """The maximum `point_count` of a request. Sampling must take much less than a job lease."""

    def __init__(self, spec: JobSpec, space: SearchSpace) -> None:
        self.spec = spec
        self.space = space

    @abstractmethod
    def sample_params(self, request: SampleRequest) -> list[Point]:
        """Return `request.point_count` points. The caller replaces duplicates at random."""

    def select_promotions(self, history: History, rung: int, count: int) -> list[TrialRecord]:
        """Return up to `count` trials to promote from `rung` to the next rung."""
        return history.rank_trials(rung)[:count]


def get_sampler_class(name: str) -> type[Sampler]:
    """Return the `Sampler` subclass called `name` from the modules of this package."""
    classes_by_name = {}
    for module_info in iter_modules(__path__):
        module = import_module(f"{__name__}.{module_info.name}")
        for value in vars(module).values():
            if isinstance(value, type) and issubclass(value, Sampler) and hasattr(value, "name"):
                classes_by_name[value.name] = value
    if name not in classes_by_name:
        raise make_unknown_name_error("algo", name, classes_by_name)
    return classes_by_name[name]
