"""Select the trials to refit, in order of priority."""

from dataclasses import dataclass
from itertools import islice

from distopt.scheduling.refit_configs import build_refit_config, to_constant_rate
from distopt.scheduling.state import SchedulerState
from distopt.schemas import Config, JobSpec, TrialRecord
from distopt.schemas.history import History

WORKERS_PER_REFIT_CANDIDATE = 4  # each such group of workers validates one more trial


@dataclass(frozen=True)
class RefitCandidate:
    """A trial to refit, whose final learning rate and round count are not yet chosen."""

    trial: TrialRecord
    is_flattened: bool = False
    """If True, its schedule is replaced by the mean learning rate."""
    needs_model: bool = True
    needs_reference: bool = False
    """If True, it is delivered only if it beats the first candidate, which has a constant rate."""

    def build_config(self, spec: JobSpec, rate: float, max_round_count: float) -> Config:
        config = build_refit_config(self.trial, spec, rate, max_round_count)
        return to_constant_rate(config, spec) if self.is_flattened else config


def select_refit_candidates(
    history: History, allows_constant: bool, state: SchedulerState
) -> list[RefitCandidate]:
    """Return the trials to refit. `allows_constant` is False if the user requires a schedule."""
    assert history.best_trial is not None
    failed_numbers = {c.task.trial_number for c in history.candidates if c.has_failed}
    ranking = history.rank_trials(history.best_trial.task.rung)
    ranking = [trial for trial in ranking if trial.task.trial_number not in failed_numbers]
    if not ranking:
        return []
    best_trial = ranking[0]
    constant_rate_candidates = [RefitCandidate(t) for t in ranking if t.task.config.is_constant]
    if not allows_constant:  # the flattened config only supplies the reported dict of parameters
        flattened = RefitCandidate(best_trial, is_flattened=True, needs_model=False)
        selected = [RefitCandidate(best_trial), flattened]
    elif best_trial.task.config.is_constant:
        selected = [RefitCandidate(best_trial)]
    else:
        reference = RefitCandidate(best_trial, is_flattened=True)
        if constant_rate_candidates:
            reference = constant_rate_candidates[0]
        selected = [reference, RefitCandidate(best_trial, needs_reference=True)]

    # With no time limit, the result must not depend on the number of workers.
    extra_count = state.worker_count // WORKERS_PER_REFIT_CANDIDATE if state.is_timed else 0
    unselected = (c for c in constant_rate_candidates if c not in selected)
    return selected + list(islice(unselected, extra_count))
