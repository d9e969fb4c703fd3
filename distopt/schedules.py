"""Learning-rate schedules. Each is a callback for plain `lgb.train` and `lgb.cv`:

    lgb.train({"learning_rate": 0.1}, data, 300, callbacks=[schedules.cosine(horizon=300)])

A schedule multiplies the base rate, which is the `learning_rate` in the parameters. It keeps no
state between trainings.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from inspect import signature
from typing import TYPE_CHECKING, Any, ClassVar

from distopt.errors import InputError, make_unknown_name_error

if TYPE_CHECKING:
    from lightgbm.callback import CallbackEnv

__all__ = [
    "constant",
    "cosine",
    "custom",
    "cyclic",
    "exponential",
    "linear",
    "plateau",
    "step",
    "warmup",
]

DEFAULT_LEARNING_RATE = 0.1
RANDOM_FOREST_ALIASES = ("rf", "random_forest")
CONSTANT_RATE_BOOSTING = ("dart", *RANDOM_FOREST_ALIASES)
SEED_STRIDE = 100_003  # between rounds, since LightGBM adds each feature's index to `extra_seed`
ROUND_COUNT_SETTINGS = ("every", "horizon", "period", "patience")
FRACTION_SETTINGS = ("factor", "floor", "start")
TRACKER_ATTRIBUTE = "_distopt_tracker"

type RateFunction = Callable[..., float | None]


class Schedule:
    """The base class of schedules. It implements LightGBM's callback protocol."""

    needs_validation_score: ClassVar[bool] = False
    can_decrease: ClassVar[bool] = True
    order = 25  # after LightGBM records the metrics, before it stops early

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            is_number = isinstance(value, int | float) and not isinstance(value, bool)
            if name in ROUND_COUNT_SETTINGS and not (is_number and value >= 1 and value % 1 == 0):
                raise InputError(
                    f"A schedule's {name} must be a whole number of rounds, not {value!r}."
                )
            if name in FRACTION_SETTINGS and not (is_number and 0 < value <= 1):
                raise InputError(
                    f"A schedule's {name} must be above 0 and at most 1, not {value!r}."
                )

    @property
    def before_iteration(self) -> bool:
        # Running before a round also sets the first rate, but a score exists only after one.
        return not self.needs_validation_score

    def compute_multiplier(self, round_index: int) -> float:
        """Return the fraction of the base rate to use in the 0-based round `round_index`."""
        return 1.0

    def compute_mean_multiplier(self, round_count: int) -> float:
        """Return the expected mean multiplier of a training of `round_count` rounds."""
        return sum(map(self.compute_multiplier, range(round_count))) / round_count

    def compute_next_rate(self, tracker: RateTracker) -> float | None:
        """Return the learning rate of the next round, or None to end training."""
        return tracker.base_rate * self.compute_multiplier(len(tracker.rates))

    def get_extra_stopping_rounds(self, best_round: int) -> int:
        """Return the rounds to add to `early_stopping_rounds`, so a rate change can take effect."""
        return 0

    def __call__(self, env: CallbackEnv) -> None:
        # The tracker is stored on the model, so that one callback can serve many trainings.
        model_attributes = vars(env.model)
        if env.iteration == env.begin_iteration:
            model_attributes[TRACKER_ATTRIBUTE] = RateTracker(self, env.params)
            if self.needs_validation_score:  # the first round has already run, at the base rate
                model_attributes[TRACKER_ATTRIBUTE].begin_round(env.model)
        tracker: RateTracker = model_attributes[TRACKER_ATTRIBUTE]
        if self.needs_validation_score:
            self._record_validation_score(tracker, env)
        if env.iteration + 1 == env.end_iteration:
            del model_attributes[TRACKER_ATTRIBUTE]
            if self.needs_validation_score:  # no round follows
                return
        if not tracker.begin_round(env.model):
            from lightgbm.callback import EarlyStopException

            del model_attributes[TRACKER_ATTRIBUTE]
            raise EarlyStopException(env.begin_iteration + tracker.best_round, tracker.best_results)

    @staticmethod
    def _record_validation_score(tracker: RateTracker, env: CallbackEnv) -> None:
        """Record the first metric of the first dataset in `env` that is not the training set."""
        results = env.evaluation_result_list or []
        train_set_names = ("train", vars(env.model).get("_train_data_name"))
        validation_results = [result for result in results if result[0] not in train_set_names]
        if not validation_results:
            raise InputError(
                "This schedule follows a validation score, and there is none. Pass valid_sets to "
                "lgb.train, and set a metric."
            )
        score, higher_is_better = validation_results[0][2:4]
        if tracker.record_score(score, higher_is_better):
            tracker.best_results = results


@dataclass(frozen=True, kw_only=True)
class constant(Schedule):
    """Use the base rate in every round."""

    can_decrease: ClassVar[bool] = False


@dataclass(frozen=True, kw_only=True)
class step(Schedule):
    """Multiply the rate by `factor` every `every` rounds, down to `floor` times the base rate."""

    every: int = 50
    factor: float = 0.5
    floor: float = 0.1

    def compute_multiplier(self, round_index: int) -> float:
        return max(self.floor, self.factor ** (round_index // self.every))

    def get_extra_stopping_rounds(self, best_round: int) -> int:
        will_decrease = self.compute_multiplier(best_round) > self.floor
        return self.every - best_round % self.every if will_decrease else 0


@dataclass(frozen=True, kw_only=True)
class _Decay(Schedule):
    horizon: int = 200
    floor: float = 0.1

    def compute_progress(self, round_index: int) -> float:
        return min(1.0, round_index / self.horizon)


@dataclass(frozen=True, kw_only=True)
class exponential(_Decay):
    """Decay by a constant ratio to `floor` times the base rate at round `horizon`."""

    def compute_multiplier(self, round_index: int) -> float:
        return math.pow(self.floor, self.compute_progress(round_index))


@dataclass(frozen=True, kw_only=True)
class linear(_Decay):
    """Decay linearly to `floor` times the base rate at round `horizon`."""

    def compute_multiplier(self, round_index: int) -> float:
        return 1 - (1 - self.floor) * self.compute_progress(round_index)


@dataclass(frozen=True, kw_only=True)
class cosine(_Decay):
    """Decay along half a cosine to `floor` times the base rate at round `horizon`."""

    def compute_multiplier(self, round_index: int) -> float:
        return _compute_cosine(self.compute_progress(round_index) / 2, self.floor)


@dataclass(frozen=True, kw_only=True)
class warmup(Schedule):
    """Increase linearly from `start` times the base rate to the base rate at round `horizon`."""

    can_decrease: ClassVar[bool] = False
    horizon: int = 100
    start: float = 0.2

    def compute_multiplier(self, round_index: int) -> float:
        return self.start + (1 - self.start) * min(1.0, round_index / self.horizon)

    def get_extra_stopping_rounds(self, best_round: int) -> int:
        return max(0, self.horizon - best_round)


@dataclass(frozen=True, kw_only=True)
class cyclic(Schedule):
    """Oscillate from `floor` times the base rate up to it and back, every `period` rounds."""

    period: int = 50
    floor: float = 0.2

    def compute_multiplier(self, round_index: int) -> float:
        return _compute_cosine(round_index % self.period / self.period + 0.5, self.floor)

    def get_extra_stopping_rounds(self, best_round: int) -> int:
        return self.period


@dataclass(frozen=True, kw_only=True)
class plateau(Schedule):
    """Multiply the rate by `factor` after `patience` rounds with no gain, down to `floor`."""

    needs_validation_score: ClassVar[bool] = True
    patience: int = 10
    factor: float = 0.3
    floor: float = 0.1

    def compute_mean_multiplier(self, round_count: int) -> float:
        return (1 + self.floor) / 2  # about half the rounds typically run at each extreme

    def compute_next_rate(self, tracker: RateTracker) -> float:
        rounds_since_best = len(tracker.scores) - 1 - tracker.best_round
        if rounds_since_best and rounds_since_best % self.patience == 0:
            return max(tracker.rate * self.factor, tracker.base_rate * self.floor)
        return tracker.rate

    def get_extra_stopping_rounds(self, best_round: int) -> int:
        return self.patience


@dataclass(frozen=True)
class custom(Schedule):
    """Call `function(current_lr, eval_history, best_round, is_higher_better, **arguments)`.

    It runs after each round and returns the next round's rate, or None to end training.
    `eval_history` lists the validation scores so far, and `best_round` indexes it.
    """

    needs_validation_score: ClassVar[bool] = True
    function: RateFunction
    arguments: dict[str, Any] = field(default_factory=dict, hash=False)

    def compute_next_rate(self, tracker: RateTracker) -> float | None:
        rate = self.function(
            tracker.rate,
            tracker.scores,
            tracker.best_round,
            tracker.higher_is_better,
            **self.arguments,
        )
        if rate is not None and not 0 < rate < math.inf:
            raise InputError(
                f"Your schedule returned {rate!r}. It must return a learning rate above 0, or None "
                "to end training."
            )
        return None if rate is None else float(rate)


def _compute_cosine(cycles: float, floor: float) -> float:
    """Return a cosine that is 1 at whole `cycles`, and `floor` halfway between them."""
    return floor + (1 - floor) * (1 + math.cos(2 * math.pi * cycles)) / 2


SCHEDULE_CLASSES: dict[str, type[Schedule]] = {
    kind.__name__: kind
    for kind in (constant, step, exponential, linear, cosine, warmup, cyclic, plateau)
}


def get_incompatibility_reason(kind: type[Schedule], params: Mapping[str, Any]) -> str | None:
    """Return why LightGBM cannot train with schedule `kind` and `params`, or None if it can."""
    boosting = _get_boosting_type(params)
    if boosting in CONSTANT_RATE_BOOSTING and kind is not constant:
        return f"{boosting} takes only a constant rate. Use gbdt with a schedule."
    if kind.can_decrease and is_goss(params):
        # GOSS starts sampling at round 1 / rate, and crashes if a lower rate then turns it off.
        return "goss cannot follow a rate that falls. Use the constant or warmup schedule, or gbdt."
    return None


def is_goss(params: Mapping[str, Any]) -> bool:
    return "goss" in (_get_boosting_type(params), str(params.get("data_sample_strategy")).lower())


def _get_boosting_type(params: Mapping[str, Any]) -> str:
    return str(_get_param(params, "boosting", "boosting_type", "boost")).lower()


def _compute_extra_seed(seed: int, round_index: int) -> int:
    return (seed % SEED_STRIDE + SEED_STRIDE * (round_index + 1)) % (2**31 - SEED_STRIDE)


def _get_param(params: Mapping[str, Any], *aliases: str) -> Any:
    return next((params[name] for name in aliases if name in params), None)


class RateTracker:
    """The state of a schedule during one training: the rates and scores so far."""

    def __init__(self, schedule: Schedule, params: Mapping[str, Any]) -> None:
        if reason := get_incompatibility_reason(type(schedule), params):
            raise InputError(reason)
        self.schedule = schedule
        rate = _get_param(params, "learning_rate", "shrinkage_rate", "eta")
        self.base_rate = float(rate or DEFAULT_LEARNING_RATE)
        self.rate = self.base_rate
        self.rates: list[float] = []
        self.scores: list[float] = []
        self.best_round = 0
        self.best_results: list[Any] = []
        self.higher_is_better = False
        self.extra_seeds: list[int] = []
        # A rate change resets the random generator of extra_trees, which would repeat thresholds.
        extra_trees = str(_get_param(params, "extra_trees", "extra_tree")).lower() in ("true", "+")
        self._needs_reseeding = extra_trees and not isinstance(schedule, constant)
        self._seed = int(
            _get_param(params, "extra_seed", "seed", "random_seed", "random_state") or 0
        )

    def begin_round(self, model: Any) -> bool:
        """Set the next round's rate on `model`. Return False if the schedule ends training."""
        if self.schedule.needs_validation_score and not self.rates:
            rate: float | None = self.rate  # there is no validation score yet
        else:
            rate = self.schedule.compute_next_rate(self)
        if rate is None:
            return False
        self.set_rate(model, rate)
        return True

    def set_rate(self, model: Any, rate: float) -> None:
        """Set and record the `rate` of the next round, with a new `extra_seed` if needed."""
        updates: dict[str, float] = {}
        if rate != self.rate:
            updates["learning_rate"] = rate
        if self._needs_reseeding:
            self.extra_seeds.append(_compute_extra_seed(self._seed, len(self.rates)))
            updates["extra_seed"] = self.extra_seeds[-1]
        if updates:
            model.reset_parameter(updates)
        self.rate = rate
        self.rates.append(rate)

    def record_score(self, score: float, higher_is_better: bool) -> bool:
        """Record a round's validation `score`. Return True if it is the best so far."""
        self.scores.append(score)
        self.higher_is_better = higher_is_better
        best_score = self.scores[self.best_round]
        is_better = score > best_score if higher_is_better else score < best_score
        if is_better or len(self.scores) == 1:
            self.best_round = len(self.scores) - 1
            return True
        return False


def build_schedule(spec: Mapping[str, Any], functions: Mapping[str, RateFunction]) -> Schedule:
    """Build the schedule `{"kind": ..., **settings}`. A custom one names one of `functions`."""
    settings = dict(spec)
    kind = settings.pop("kind", None)
    if kind == "custom":
        return custom(functions[settings.pop("function")], settings)
    if kind not in SCHEDULE_CLASSES:
        raise make_unknown_name_error("schedule", kind, SCHEDULE_CLASSES)
    setting_names = list(signature(SCHEDULE_CLASSES[kind]).parameters)
    for name in settings:
        if name not in setting_names:
            raise make_unknown_name_error(f"setting of the {kind} schedule", name, setting_names)
    return SCHEDULE_CLASSES[kind](**settings)


def scale_schedule_rounds(spec: Mapping[str, Any], factor: float) -> dict[str, Any]:
    """Return `spec` with each setting that is a round count multiplied by `factor`."""
    return {
        name: max(1, round(value * factor)) if name in ROUND_COUNT_SETTINGS else value
        for name, value in spec.items()
    }
