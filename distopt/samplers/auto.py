"""The default sampler: a portfolio, then cost-weighted expected improvement under a surrogate.

A "unit row" is a point of the search space, encoded with one coordinate in [0, 1] per dimension.
"""

from dataclasses import dataclass

import numpy as np

from distopt.data.arrays import Array
from distopt.samplers import Sampler, SampleRequest
from distopt.samplers.gaussian_process import Kernel, Observations, Posterior, fit_kernel
from distopt.samplers.portfolio import Portfolio, build_prefix_mask, load_portfolio_params
from distopt.schemas import JobSpec, Point, TrialRecord, is_trial_record
from distopt.schemas.history import History
from distopt.search_space import defaults
from distopt.search_space.configs import GENERATOR_LABEL_PREFIX, make_config
from distopt.search_space.distributions import UNIT_CENTER, Choice, SearchSpace
from distopt.search_space.fidelity_schedule import FidelitySchedule

MIN_OBSERVATION_COUNT = 4  # the surrogate is not used with fewer trials
MAX_OBSERVATION_COUNT = 200  # the surrogate's cost is cubic in the number of trials
KERNEL_REFIT_FACTOR = 1.3  # refit the kernel when the trial count has grown by this factor
MAIN_LENGTH_SCALE = 0.8  # the prior for `IMPORTANT_LABELS`, in unit coordinates
MINOR_LENGTH_SCALE = 2.2  # the prior for the other parameters
PARENT_COUNT = 4  # the trials that are mutated
MUTATION_COUNT = 240  # the mutations on which the acquisition function is evaluated
MUTATION_PROBABILITY = 0.35  # per parameter
MUTATION_STD = 0.22  # in unit coordinates
GENERATOR_TOGGLE_PROBABILITY = 0.2  # per feature generator of a parent
SCHEDULE_TRIAL_INTERVAL = 10  # every nth trial is the best one with another schedule
ROUND_LIMITED_SCHEDULE_TRIAL_INTERVAL = 4  # the same under `max_trees`, where schedules can help
DIVERSITY_WEIGHT = 3.0  # the bonus for full novelty, in standard deviations of the loss


@dataclass(frozen=True)
class SurrogateData:
    records: list[TrialRecord]
    rows: Array
    observations: Observations
    log_costs: Array


class AutoSampler(Sampler):
    name = "auto"

    def __init__(self, spec: JobSpec, space: SearchSpace) -> None:
        super().__init__(spec, space)
        problem = spec.problem
        self._fidelity_schedule = FidelitySchedule(spec)
        self._rows: dict[int, Array] = {}

        default_params = {
            "schedule": {"kind": "constant"},
            "learning_rate": defaults.get_initial_learning_rate(problem),
        }
        initial_params = []
        if spec.uses_portfolio:
            row_limit = self._fidelity_schedule.rungs[0].row_limit
            portfolio_params = load_portfolio_params(problem, spec.dataset, row_limit)
            initial_params = [default_params | params for params in portfolio_params]
        self._portfolio = Portfolio(space, initial_params, np.random.default_rng(spec.seed))

        # Without a round limit, no schedule has been measured to beat a constant rate. Then only
        # the periodic schedule variants have one, and the other trials keep the constant rate.
        constant_row = space.encode_params(default_params, np.nan)
        constant_values = space.evaluate_point(space.decode_vector(np.nan_to_num(constant_row)))
        has_constant = make_config(constant_values, problem).is_constant
        self._default_schedule_row = constant_row if has_constant else None
        self._schedule_trial_interval = SCHEDULE_TRIAL_INTERVAL
        if problem.is_round_limited:
            self._default_schedule_row = None
            self._schedule_trial_interval = ROUND_LIMITED_SCHEDULE_TRIAL_INTERVAL

        self._is_choice = np.array([isinstance(d, Choice) for d in space.dimensions], bool)
        self._is_schedule = build_prefix_mask(space, "schedule")
        self._is_generator = build_prefix_mask(space, GENERATOR_LABEL_PREFIX)
        # Trials with different objectives cannot be merged, so an ensemble never mutates it.
        is_objective = np.array([label == "objective" for label in space.index_by_label], bool)
        is_inherited = self._is_generator | (is_objective & problem.ensemble)
        self._is_mutable = ~is_inherited & ~(self._is_schedule & has_constant)

        is_main = [
            d.label in defaults.IMPORTANT_LABELS
            or len(space.dimensions) <= len(defaults.IMPORTANT_LABELS)
            for d in space.dimensions
            for _ in (d.options if isinstance(d, Choice) else [d])
        ]
        self._prior = Kernel(np.where(is_main, MAIN_LENGTH_SCALE, MINOR_LENGTH_SCALE))
        self._kernel = self._prior
        # Similarity ignores the minor parameters, because any two trials differ in some of them.
        self._similarity_kernel = Kernel(np.where(is_main, MAIN_LENGTH_SCALE, np.inf))
        # The first kernel fit needs as many observations as there are length scales.
        self._next_kernel_fit_count = float(len(self._prior.length_scales))

    def sample_params(self, request: SampleRequest) -> list[Point]:
        sampled_count = len(request.history.trials) - len(self.spec.initial_configs)
        best_trial = request.history.best_trial
        rows = self._portfolio.get_unit_rows(self._get_unit_row(best_trial) if best_trial else None)
        rows = rows[max(0, sampled_count) :][: request.point_count]
        if sample_indices := range(sampled_count + len(rows), sampled_count + request.point_count):
            rows += self._sample_from_surrogate(request, sample_indices)
        return [self.space.decode_vector(row) for row in rows]

    def select_promotions(self, history: History, rung: int, count: int) -> list[TrialRecord]:
        """Return the best trials up to `rung` by posterior mean, which averages out noise."""
        data = self._build_surrogate_data(history)
        if data is None:
            return history.rank_trials(rung)[:count]
        posterior = Posterior(self._kernel, data.observations, data.observations.features, rung)
        return [data.records[i] for i in self._select_diverse_best(data, posterior, count, rung)]

    def _select_diverse_best(
        self, data: SurrogateData, posterior: Posterior, count: int, rung: int
    ) -> list[int]:
        """Return `count` indices into `data`, greedily by posterior mean less a novelty bonus."""
        features = data.observations.features
        is_scored = np.array([record.state != "failed" for record in data.records])
        is_eligible = is_scored & (data.observations.rungs <= rung)
        trial_numbers = np.array([record.task.trial_number for record in data.records])
        novelty = np.zeros(len(trial_numbers))
        indices: list[int] = []
        while is_eligible.any() and len(indices) < count:
            adjusted_losses = posterior.mean - DIVERSITY_WEIGHT * novelty
            indices.append(int(np.where(is_eligible, adjusted_losses, np.inf).argmin()))
            is_eligible &= trial_numbers != trial_numbers[indices[-1]]
            distances = self._similarity_kernel.compute_distances(features, features[indices])
            novelty = 1 - np.exp(-distances.min(1) / 2)
        return indices

    def _sample_from_surrogate(self, request: SampleRequest, sample_indices: range) -> list[Array]:
        history, rung, rng = request.history, request.rung, request.rng
        point_count = len(sample_indices)
        data = self._build_surrogate_data(history)
        if data is None:
            return list(
                self._mutate_rows(np.array(self._portfolio.get_unit_rows(None)), point_count, rng)
            )
        observed_posterior = Posterior(
            self._kernel, data.observations, data.observations.features, rung
        )
        parents = data.rows[self._select_diverse_best(data, observed_posterior, PARENT_COUNT, rung)]
        if history.ensemble_members:
            parents = self._select_ensemble_parent(history, rng)[None]
        pending_rows = [
            self._get_unit_row(record)
            for record in history.unfinished_records[-MAX_OBSERVATION_COUNT:]
            if is_trial_record(record)
        ]
        rows = np.vstack(
            [*pending_rows, self._mutate_rows(parents, MUTATION_COUNT + 4 * point_count, rng)]
        )
        posterior = Posterior(self._kernel, data.observations, self._encode_features(rows), rung)
        for index in range(len(pending_rows)):
            posterior.condition_on_pending(index)
        cost_weights = np.ones(len(rows))
        if request.is_timed:  # the square root keeps the cheapest points from always winning
            cost_weights = np.exp(-posterior.predict_mean(data.log_costs) / 2)
        cost_weights[: len(pending_rows)] = 0

        selected_rows = []
        for sample_index in sample_indices:
            if self._is_schedule.any() and sample_index % self._schedule_trial_interval == 0:
                # Changing only the schedule of the best trial isolates the schedule's effect.
                selected_rows.append(self._sample_schedule_variant(parents[0], rng))
                continue
            improvement = _compute_expected_improvement(posterior, observed_posterior.mean.min())
            index = int((cost_weights * improvement).argmax())
            selected_rows.append(rows[index])
            cost_weights[index] = 0
            posterior.condition_on_pending(index)
        return selected_rows

    def _select_ensemble_parent(self, history: History, rng: np.random.Generator) -> Array:
        """Return a random member's row with some generators toggled, to keep members diverse."""
        members = list(history.ensemble_members)
        if history.best_plain_trial:
            members.append(history.best_plain_trial)
        row = self._get_unit_row(members[rng.integers(len(members))])
        is_toggled = self._is_generator & (rng.random(len(row)) < GENERATOR_TOGGLE_PROBABILITY)
        return np.where(is_toggled, 1 - row, row)

    def _sample_schedule_variant(self, parent: Array, rng: np.random.Generator) -> Array:
        rows = np.where(self._is_schedule, rng.random((MUTATION_COUNT, len(parent))), parent)
        is_new = self._encode_features(rows) != self._encode_features(parent[None])
        return np.asarray(rows[is_new.any(1).argmax()])

    def _mutate_rows(self, parents: Array, count: int, rng: np.random.Generator) -> Array:
        """Return `count` mutations of `parents`, or uniform rows if `parents` is empty."""
        uniform_rows = rng.random((count, len(self._is_choice)))
        if not len(parents):
            return uniform_rows
        rows = parents[rng.integers(len(parents), size=count)]
        perturbed_rows = np.clip(rows + rng.normal(0, MUTATION_STD, rows.shape), 0, 1)
        is_mutated = rng.random(rows.shape) < MUTATION_PROBABILITY
        is_mutated[np.arange(count), rng.integers(rows.shape[1], size=count)] = True
        is_mutated &= self._is_mutable | ~self._is_choice
        rows = np.where(is_mutated, np.where(self._is_choice, uniform_rows, perturbed_rows), rows)
        if (default_row := self._default_schedule_row) is not None:
            rows = np.where(self._is_schedule & ~np.isnan(default_row), default_row, rows)
        return rows

    def _build_surrogate_data(self, history: History) -> SurrogateData | None:
        """Return the training data, or None if it is too little. Refit the kernel if due."""
        scored_trials = [
            pair
            for rung in sorted(history.trials_by_rung)
            for pair in history.compute_excess_losses(rung)
        ]
        if len(scored_trials) < MIN_OBSERVATION_COUNT:
            return None
        observation_count = len(scored_trials)
        if (
            observation_count > MAX_OBSERVATION_COUNT
        ):  # the best of the highest rungs, and the latest
            half_count = MAX_OBSERVATION_COUNT // 2
            best = sorted(
                scored_trials[:-half_count], key=lambda pair: (-pair[0].task.rung, pair[1])
            )
            scored_trials = best[:half_count] + scored_trials[-half_count:]
        excess = np.array([pair[1] for pair in scored_trials])
        # arcsinh compresses outliers, which would otherwise hide the differences of good trials.
        losses = np.arcsinh(excess / (np.median(np.abs(excess)) or 1))
        failed_trials = [record for record in history.trials.values() if record.state == "failed"]
        failed_trials = failed_trials[-MAX_OBSERVATION_COUNT // 8 :]
        records = [pair[0] for pair in scored_trials] + failed_trials
        losses = np.append(losses, [losses.max()] * len(failed_trials))

        rows = np.array([self._get_unit_row(record) for record in records])
        split_counts = np.array(
            [
                1 if record.state == "failed" else len(record.result.fold_minima)
                for record in records
            ]
        )
        observations = Observations(
            features=self._encode_features(rows),
            rungs=np.array([record.task.rung for record in records]),
            losses=(losses - losses.mean()) / (losses.std() or 1),
            split_counts=split_counts,
        )
        if observation_count >= self._next_kernel_fit_count:
            self._kernel = fit_kernel(observations, self._prior)
            self._next_kernel_fit_count = observation_count * KERNEL_REFIT_FACTOR
        log_costs = np.log(
            [
                max(self._fidelity_schedule.compute_unit_seconds(record), 1e-4)
                for record, _ in scored_trials
            ]
        )
        log_costs = np.append(log_costs - log_costs.mean(), np.zeros(len(failed_trials)))
        return SurrogateData(records, rows, observations, log_costs)

    def _get_unit_row(self, record: TrialRecord) -> Array:
        task = record.task
        if task.trial_number not in self._rows:
            self._rows[task.trial_number] = self.space.encode_point(task.point)
        return self._rows[task.trial_number]

    def _encode_features(self, rows: Array) -> Array:
        """Return the kernel's inputs: choices one-hot encoded, inactive values centred."""
        is_active = self.space.compute_active_mask(rows)
        columns = []
        for index, dimension in enumerate(self.space.dimensions):
            if isinstance(dimension, Choice):
                option_indices = dimension.find_option_index(rows[:, [index]])
                one_hot = option_indices == np.arange(len(dimension.options))
                columns.append((one_hot & is_active[:, [index]]) * 0.5)
            else:
                columns.append(np.where(is_active[:, [index]], rows[:, [index]], UNIT_CENTER))
        return np.hstack(columns)


def _compute_expected_improvement(posterior: Posterior, best: float) -> Array:
    from scipy.special import ndtr  # slow to import, and the first trials do not need it

    std = posterior.std
    z = (best - posterior.mean) / std
    gain: Array = std * (z * ndtr(z) + np.exp(-z * z / 2) / np.sqrt(2 * np.pi))
    return gain + 1e-12
