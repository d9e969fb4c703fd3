"""Convert each `start_from` source to a config that the search tries first."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from distopt.config.job_file import read_parameter_file
from distopt.errors import InputError
from distopt.schemas import Config, Params, Problem
from distopt.schemas.history import History
from distopt.search_space import defaults
from distopt.search_space.configs import compute_config_key, make_config
from distopt.search_space.distributions import SearchSpace
from distopt.storage.database import Database
from distopt.storage.view import JobView
from distopt.submission.constraints import PER_FEATURE_DEFAULTS, check_monotone_support
from distopt.submission.outputs import check_output_config
from distopt.submission.preflight import Preflight
from distopt.submission.problem import resolve_compatible_objective
from distopt.submission.user_space import UserSpace
from distopt.training import parameters

NON_TRANSFERABLE_PARAMETERS = (
    # Specific to the earlier job:
    "metric",
    "num_class",
    "eval_at",
    "feature_pre_filter",
    "extra_seed",
    "force_col_wise",
    "force_row_wise",
    # Specific to its table:
    "interaction_constraints",
    *PER_FEATURE_DEFAULTS,
)


def build_initial_configs(
    user_space: UserSpace,
    space: SearchSpace,
    problem: Problem,
    preflight: Preflight,
    get_database: Callable[[], Database],
    notes: list[str],
) -> list[Config]:
    """Return the distinct configs of the `start_from` sources.

    An unusable config from a model directory is skipped with a note. Any other is an InputError.
    """
    options = user_space.options
    configs: dict[str, Config] = {}
    for source in options.start_from:
        values = _read_initial_values(source, get_database)
        if options.algo == "auto" and user_space.is_rate_adjustable:
            # Evaluate it on the same rung as the other first trials.
            values["learning_rate"] = defaults.get_initial_learning_rate(problem)
        values = {
            name: value
            for name, value in values.items()
            if name not in problem.params or name in space.index_by_label
        }
        try:
            if "objective" in values:
                resolve_compatible_objective(problem.problem_type, values["objective"])
            config = make_config(values, problem)
            check_output_config(config, problem, bool(options.exposure))
            check_monotone_support(config.params)
            preflight.check_config(config)
        except InputError as error:
            if not (isinstance(source, str | Path) and Path(source).is_dir()):
                raise
            notes.append(f"Did not try the parameters of the start_from model. {error}")
        else:
            configs[compute_config_key(config)] = config
    return list(configs.values())


def _read_initial_values(source: Any, get_database: Callable[[], Database]) -> Params:
    """Return the parameters and schedule of a mapping, a JSON file, a model directory or a job."""
    if isinstance(source, str | Path) and (Path(source) / "params.json").exists():
        source = Path(source) / "params.json"
    if isinstance(source, str | Path) and str(source).endswith(".json"):
        source = read_parameter_file(Path(source))
    elif isinstance(source, str):
        source = _get_best_trial_values(source, get_database())
    if not isinstance(source, Mapping):
        raise InputError("start_from takes a job's name, a JSON file or a mapping of parameters.")
    values = parameters.normalize_params(
        {name: value for name, value in source.items() if name not in NON_TRANSFERABLE_PARAMETERS}
    )
    values.pop("num_iterations", None)  # early stopping determines the round count
    return values


def _get_best_trial_values(job_name: str, database: Database) -> Params:
    view = JobView(database, database.jobs.find_by_name(job_name))
    best_trial = History(view.refresh().records).best_trial
    if best_trial is None:
        raise InputError(f"Job {job_name!r} has no finished trial to start from. Name another.")
    config = best_trial.task.config
    if config.schedule["kind"] == "custom":  # its function is stored only with that job
        return config.params
    return config.params | {"schedule": config.schedule}
