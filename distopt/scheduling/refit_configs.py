"""Derive a refit config from a trial: fixed parameters, schedule and round count."""

import math

from msgspec.structs import replace

from distopt.schedules import build_schedule
from distopt.scheduling.comparison import compute_standard_error
from distopt.schemas import CandidateId, Config, JobSpec, RefitTask, TrialRecord
from distopt.schemas.history import History
from distopt.search_space.configs import compute_config_key

# Measured on ten tables; see "The learning rate" in docs/benchmarks.md.
MIN_FINAL_RATE = 0.025  # below it, doubling the trees gives no measurable gain
RELATIVE_LOSS_PER_RATE = 0.18  # the slope of the relative loss above MIN_FINAL_RATE
MAX_FINAL_RATE = 0.08  # regardless of the validation noise
NEGLIGIBLE_STANDARD_ERRORS = 0.05  # a smaller gain is indistinguishable from noise

ROUND_COUNT_EXPONENT = 0.45  # the best number of rounds grows about as the square root of the rows
MAX_LEAF_COUNT = 500_000  # in a model: about 50 MB of text
MIN_ROUND_COUNT = 20  # a trial that stopped earlier is refitted at a lower rate
# High rates cost accuracy, and the last rounds add least. So a refit with fewer rounds than its
# trial raises its rate only by the ratio of the round counts to this power.
SHORTFALL_EXPONENT = 0.3


def compute_final_rate(history: History, spec: JobSpec) -> float:
    """Return the learning rate below which the gain is negligible beside the validation noise."""
    scores = list(history.get_baseline().scores.values())
    if not (error := compute_standard_error(scores)):
        return MIN_FINAL_RATE
    error *= math.sqrt(min(1, len(scores) / spec.dataset.split_count))
    loss = sum(score.loss for score in scores) / len(scores)
    negligible_relative_gain = (
        NEGLIGIBLE_STANDARD_ERRORS * error / max(compute_distance_from_optimum(loss, spec), error)
    )
    return min(MAX_FINAL_RATE, MIN_FINAL_RATE + negligible_relative_gain / RELATIVE_LOSS_PER_RATE)


def compute_distance_from_optimum(loss: float, spec: JobSpec) -> float:
    return abs(1 + loss if spec.problem.higher_is_better else loss)


def extrapolate_round_count(trial: TrialRecord, spec: JobSpec) -> float:
    """Return the estimated best round count on all rows, at the learning rate of `trial`."""
    result = trial.result
    if not trial.task.config.is_plain_boosting:
        return result.round_count
    return result.round_count * math.pow(
        spec.dataset.row_count / result.train_row_count, ROUND_COUNT_EXPONENT
    )


def build_refit_config(
    trial: TrialRecord, spec: JobSpec, rate: float, max_round_count: float
) -> Config:
    """Return the config of `trial` at a mean rate as near `rate` as `max_round_count` allows."""
    config = trial.task.effective_config
    round_limit = min(spec.problem.max_round_count, config.max_rounds or math.inf)
    base_round_count = min(extrapolate_round_count(trial, spec), round_limit)
    multiplier = 1.0
    if spec.is_rate_adjustable and config.is_plain_boosting:
        multiplier = max(_compute_mean_rate(trial) / rate, MIN_ROUND_COUNT / base_round_count)
        multiplier = min(multiplier, min(round_limit, max_round_count) / base_round_count)
        trial_multiplier = trial.task.fidelity.round_multiplier
        shortfall = base_round_count / trial_multiplier / max_round_count
        if shortfall > 1:
            multiplier = shortfall**-SHORTFALL_EXPONENT / trial_multiplier
        if multiplier != 1:  # round the resulting rate to two significant digits
            multiplier = config.learning_rate / float(f"{config.learning_rate / multiplier:.2g}")
    round_count = round(base_round_count * multiplier)
    round_count = max(1, int(min(round_count, round_limit, max_round_count)))
    rates = []
    if trial_rates := trial.result.learning_rates:
        for round_index in range(round_count):
            trial_rate = trial_rates[len(trial_rates) * round_index // round_count]
            rates.append(float(f"{trial_rate / multiplier:.3g}"))
    return replace(config.scale_rounds(multiplier), max_rounds=round_count, learning_rates=rates)


def build_trial_model_task(trial: TrialRecord, spec: JobSpec) -> RefitTask:
    """Return the task that refits `trial` on all rows at its own learning rate."""
    config = build_refit_config(trial, spec, _compute_mean_rate(trial), math.inf)
    return RefitTask(
        candidate_id=CandidateId("tuned", compute_config_key(config)),
        trial_number=trial.task.trial_number,
        config=config,
        threshold=trial.result.threshold,
        shifts=trial.result.shifts,
    )


def to_constant_rate(config: Config, spec: JobSpec) -> Config:
    """Return `config` with no schedule and about the same sum of learning rates.

    It uses the mean rate or, if the user fixed the rate, that rate for fewer rounds.
    """
    rate = _average_rates(config, config.learning_rates, config.round_count)
    if not spec.is_rate_adjustable:
        round_count = math.ceil(config.round_count * min(1, rate / config.learning_rate))
        return Config(params=config.params, max_rounds=round_count, derived=config.derived)
    params = {**config.params, "learning_rate": float(f"{rate:.2g}")}
    return Config(params=params, max_rounds=config.round_count, derived=config.derived)


def _compute_mean_rate(trial: TrialRecord) -> float:
    result = trial.result
    return _average_rates(trial.task.effective_config, result.learning_rates, result.round_count)


def _average_rates(config: Config, recorded_rates: list[float], round_count: int) -> float:
    """Return the mean of `recorded_rates` or, if there are none, of the schedule of `config`."""
    if any(recorded_rates):
        return sum(recorded_rates) / round_count
    schedule = build_schedule(config.schedule, {})
    return config.learning_rate * schedule.compute_mean_multiplier(round_count)
