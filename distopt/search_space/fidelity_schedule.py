"""The fidelity of each rung of a search: more rows, then more splits, then lower rates."""

from distopt.schemas import Fidelity, JobSpec, TrialRecord

MIN_SAMPLE_ROW_COUNT = 20_000  # smaller samples rank configs differently from the whole table
MIN_SAMPLE_FRACTION = 1 / 27  # on smaller samples, a round's cost depends on leaves, not rows
SAMPLE_GROWTH_FACTOR = 3  # times the rows, from one rung to the next
ROW_COST_EXPONENT = 1.3  # more rows need both slower and more rounds
MIN_COST_RATIO = 1.9  # a rung is skipped unless it costs this multiple of the previous one
LONG_SAMPLE_ROUND_MULTIPLIER = 0.5  # on samples of a long table, where time is scarce
MULTI_SPLIT_ROUND_MULTIPLIER = 1.5  # for trials with more than one split
MAX_ROUND_MULTIPLIER = 4.0  # a learning rate of 0.03, below which the loss hardly improves


class FidelitySchedule:
    def __init__(self, spec: JobSpec) -> None:
        self._metadata = spec.dataset
        self.rungs = [Fidelity(split_count=spec.dataset.split_count)]
        if spec.algo == "auto":
            self.rungs = self._drop_close_fidelities(self._list_fidelities(spec))
        self.first_full_rung = next(
            index for index, rung in enumerate(self.rungs) if self._uses_all_data(rung)
        )
        """The first rung that uses all rows and all splits."""

    def compute_cost(self, fidelity: Fidelity) -> float:
        """Return the cost in units of one fit on one unsampled split at the initial rate."""
        train_row_count = self._metadata.train_row_count
        row_fraction = (fidelity.row_limit or train_row_count) / train_row_count
        return float(
            fidelity.split_count * fidelity.round_multiplier * row_fraction**ROW_COST_EXPONENT
        )

    def compute_unit_seconds(self, trial: TrialRecord) -> float:
        """Return the measured seconds of `trial` per unit of `compute_cost`."""
        fidelity = trial.task.fidelity
        split_seconds = trial.result.fit_seconds / len(trial.result.fold_minima)
        return split_seconds * fidelity.split_count / self.compute_cost(fidelity)

    def count_affordable_rungs(self, rung: int, unit_seconds: float, seconds: float) -> int:
        """Return how many rungs above `rung` fit if all get an equal part of `seconds`."""
        costs_seconds = [
            unit_seconds * self.compute_cost(fidelity) for fidelity in self.rungs[rung + 1 :]
        ]
        return sum(seconds / (count + 1) >= cost for count, cost in enumerate(costs_seconds, 1))

    def _drop_close_fidelities(self, fidelities: list[Fidelity]) -> list[Fidelity]:
        """Return `fidelities` spaced by `MIN_COST_RATIO`, always with the first on all data."""
        rungs = fidelities[:1]
        for fidelity in fidelities[1:]:
            has_full_rung = any(map(self._uses_all_data, rungs))
            is_first_full = self._uses_all_data(fidelity) and not has_full_rung
            min_cost = MIN_COST_RATIO * self.compute_cost(rungs[-1])
            if is_first_full or self.compute_cost(fidelity) >= min_cost:
                rungs.append(fidelity)
        return rungs

    def _uses_all_data(self, fidelity: Fidelity) -> bool:
        return fidelity.row_limit is None and fidelity.split_count >= self._metadata.split_count

    @staticmethod
    def _list_fidelities(spec: JobSpec) -> list[Fidelity]:
        metadata = spec.dataset
        min_split_count = 1 if metadata.may_skip_splits else metadata.split_count
        rungs = []
        row_limit = max(MIN_SAMPLE_ROW_COUNT, round(MIN_SAMPLE_FRACTION * metadata.train_row_count))
        round_multiplier = (
            LONG_SAMPLE_ROUND_MULTIPLIER if metadata.is_long and spec.is_rate_a_fidelity else 1.0
        )
        while row_limit * (SAMPLE_GROWTH_FACTOR - 0.5) <= metadata.train_row_count:
            rungs.append(
                Fidelity(
                    split_count=min_split_count,
                    round_multiplier=round_multiplier,
                    row_limit=row_limit,
                )
            )
            row_limit *= SAMPLE_GROWTH_FACTOR
        unsampled_levels = [
            (min_split_count, 1.0),
            (max(min_split_count, min(2, metadata.split_count)), MULTI_SPLIT_ROUND_MULTIPLIER),
            (metadata.split_count, MULTI_SPLIT_ROUND_MULTIPLIER),
            (metadata.split_count, MAX_ROUND_MULTIPLIER),
            (min(2 * metadata.split_count, metadata.total_split_count), MAX_ROUND_MULTIPLIER),
            (metadata.total_split_count, MAX_ROUND_MULTIPLIER),
        ]
        return rungs + [
            Fidelity(
                split_count=split_count,
                round_multiplier=multiplier if spec.is_rate_a_fidelity else 1.0,
            )
            for split_count, multiplier in unsampled_levels
        ]
