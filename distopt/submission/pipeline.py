"""Validate a job's options against its table, build its JobSpec, and store it."""

import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

import msgspec
from msgspec.structs import astuple, replace

from distopt.config.options import JobOptions
from distopt.data.array_files import save_matrix
from distopt.data.location import parse_location
from distopt.errors import InputError, require_extra
from distopt.export.model import IMPORTANCE_ROW_COUNT
from distopt.reporting import sentences, terminal
from distopt.runtime.links import LOG, get_link
from distopt.samplers import get_sampler_class
from distopt.schemas import BlobDigests, Budget, JobRecord, JobSpec, Problem, UserCode
from distopt.search_space.configs import make_config
from distopt.storage import blobs
from distopt.storage.database import Database
from distopt.storage.jobs import make_duplicate_name_error
from distopt.submission.constraints import collect_monotone_signs
from distopt.submission.dataset import PreparedTable, build_table
from distopt.submission.inheritance import drop_inapplicable_options, drop_inherited_option
from distopt.submission.initial_configs import build_initial_configs
from distopt.submission.option_conflicts import (
    OptionConflictError,
    check_option_combinations,
    check_read_options,
)
from distopt.submission.preflight import Preflight
from distopt.submission.problem import build_problem, build_target_hints
from distopt.submission.scaling import add_scaling
from distopt.submission.space_checks import check_user_space
from distopt.submission.user_space import UserSpace
from distopt.system.files import get_cache_directory
from distopt.training import user_code
from distopt.training.clipped_metric import ClippedMetric

BASELINE_ROUND_COUNT = 100  # LightGBM's default num_iterations
PLURAL_BY_COLUMN_KIND = {
    "number": "numbers",
    "category": "categories",
    "date": "dates",
    "time": "times",
}


@dataclass(frozen=True)
class PreparedJob:
    """A validated job that is not stored yet."""

    options: JobOptions
    table: PreparedTable
    spec: JobSpec
    functions: user_code.Functions

    def format_summary(self) -> str:
        """Return the summary of the table and the search that is printed before the job starts."""
        schema = self.table.schema
        columns_by_kind: dict[str, list[str]] = {}
        for column in schema.columns:
            kind = PLURAL_BY_COLUMN_KIND.get(column.kind, column.kind)
            columns_by_kind.setdefault(kind, []).append(column.name)
        for role in ("offset", "exposure"):
            if name := schema.source[role]:
                columns_by_kind[role] = [name]
        return terminal.format_labelled_lines(
            sentences.describe_job_spec(self.spec, columns_by_kind, schema.target.categories)
        )


def prepare_job(options: JobOptions, get_database: Callable[[], Database]) -> PreparedJob:
    """Validate `options`, and drop each inherited option that conflicts with the rest.

    `get_database` is called only if `start_from` names an earlier job.
    """
    notes: list[str] = []
    options = drop_inapplicable_options(options, notes)
    while True:
        try:
            return _build_prepared_job(options, get_database, notes)
        except OptionConflictError as conflict:
            if (reduced_options := drop_inherited_option(options, conflict, notes)) is None:
                raise
            options = reduced_options


def _build_prepared_job(
    options: JobOptions, get_database: Callable[[], Database], notes: list[str]
) -> PreparedJob:
    if options.algo != "auto":  # validate the name; importing the samplers takes half a second
        get_sampler_class(options.algo)
    if options.mlflow:
        require_extra("mlflow", "mlflow")
    functions = user_code.Functions()
    user_space = UserSpace(options, functions)
    fixed_params = user_space.fixed_params
    hints = build_target_hints(options, fixed_params)
    check_option_combinations(options, fixed_params, hints)

    monotone_signs = collect_monotone_signs(options, fixed_params)
    table = build_table(replace(options, monotone=monotone_signs), hints)
    check_read_options(options, table.schema.source.get("format"))
    table.notes.extend(notes)

    problem = build_problem(options, fixed_params, table, functions)
    problem = add_scaling(problem, table.arrays, functions, user_space.searched_names)
    space = user_space.build_space(problem, table)
    preflight = Preflight(table.arrays, table.metadata, problem, functions)
    baseline = make_config({}, problem)
    try:
        check_user_space(user_space, space, problem, preflight)
        preflight.check_config(baseline)
    except OptionConflictError:
        raise
    except InputError as error:  # LightGBM does not say which parameter is at fault
        alternatives = [(option, None) for option in ("space", "schedule", "objective")]
        raise OptionConflictError(str(error), option="params", alternatives=alternatives) from None
    initial_configs = build_initial_configs(
        user_space, space, problem, preflight, get_database, table.notes
    )

    baseline_round_count = min(
        BASELINE_ROUND_COUNT, baseline.max_rounds or BASELINE_ROUND_COUNT, problem.max_round_count
    )
    spec = JobSpec(
        problem=problem,
        dataset=table.metadata,
        space=msgspec.to_builtins(space.root),
        baseline=replace(baseline, max_rounds=int(baseline_round_count)),
        initial_configs=initial_configs,
        algo=options.algo,
        seed=options.seed,
        is_rate_adjustable=user_space.is_rate_adjustable,
        uses_portfolio=options.portfolio,
        uses_pruning=options.racing,
        trial_timeout=options.trial_timeout,
        logs_to_mlflow=options.mlflow,
        notes=table.notes + _build_search_notes(user_space, problem, functions),
    )
    return PreparedJob(options, table, spec, functions)


def _build_search_notes(
    user_space: UserSpace, problem: Problem, functions: user_code.Functions
) -> list[str]:
    notes = []
    may_predict_negative = (
        get_link(problem.params["objective"]) is not LOG or "objective" in user_space.searched_names
    )
    if isinstance(functions.metric, ClippedMetric) and may_predict_negative:
        notes.append(
            f"The metric {problem.metric} rejects negative predictions, which this job's objective "
            f"can make. For scoring, predictions are clipped to at least "
            f"{round(functions.metric.min_prediction, 3):g}; the model's own are not clipped."
        )
    if user_space.fixed_params:
        notes.append("'Default LightGBM' here has the parameters that you fixed.")
    return notes


def store_job(prepared: PreparedJob, database: Database, is_local: bool) -> JobRecord:
    """Upload the blobs and then create the job, so that an interrupted call leaves no job."""
    options = prepared.options
    name = options.name
    if name and (name in database.jobs.list_names() or database.tasks.is_exp_key_used(name)):
        raise make_duplicate_name_error(name)
    table_digests = _cache_table(prepared.table)
    code = _cache_user_code(prepared.functions)
    digests = [digest for digest in astuple(table_digests) if digest is not None]
    if code:
        digests.append(code.blob)
    for digest in digests:
        database.blobs.upload_cached_file(digest)

    while True:
        record = JobRecord(
            id=os.urandom(12).hex(),
            name=name or _generate_job_name(options, database),
            state="waiting",
            created=datetime.now(UTC),
            budget=Budget(seconds=options.time, trial_count=options.trials),
            blobs=table_digests,
            code=code,
            size_bytes=prepared.table.metadata.size_bytes,
            lease_seconds=options.lease,
            is_local=is_local,
        )
        try:
            database.jobs.create(record, prepared.spec)
            break
        except InputError:  # a concurrent submission took the name
            if name:
                raise
    for digest in digests:  # a job that shared these blobs may have been deleted meanwhile
        database.blobs.upload_cached_file(digest)
    return record


def _cache_table(table: PreparedTable) -> BlobDigests:
    """Write the table's arrays, a sample of its rows and its schema to the local blob cache."""
    with tempfile.TemporaryDirectory(dir=get_cache_directory("blobs")) as directory:
        features_path = Path(directory, "features")
        arrays_path = Path(directory, "arrays")
        sample_path = Path(directory, "sample")
        table.arrays.save(features_path, arrays_path)
        stride = table.metadata.row_count // IMPORTANCE_ROW_COUNT + 1
        save_matrix(sample_path, table.arrays.train.features[::stride])
        return BlobDigests(
            features=blobs.cache_file(features_path),
            arrays=blobs.cache_file(arrays_path),
            sample=blobs.cache_file(sample_path),
            schema=blobs.cache_bytes(msgspec.json.encode(table.schema)),
        )


def _cache_user_code(functions: user_code.Functions) -> UserCode | None:
    if not functions:
        return None
    source = user_code.build_objective_source(functions.objective) if functions.objective else None
    return UserCode(
        blob=blobs.cache_bytes(functions.serialize()),
        python=user_code.PYTHON_VERSION,
        objective_source=source,
    )


def _generate_job_name(options: JobOptions, database: Database) -> str:
    """Return the name of the file or the target, with a numeric suffix if it is in use."""
    is_path = isinstance(options.data, str | Path)
    stem = parse_location(options.data).name.partition(".")[0] if is_path else options.target
    stem = stem or "job"
    used_names = set(database.jobs.list_names())
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return next(
        name
        for name in names
        if name not in used_names and not database.tasks.is_exp_key_used(name)
    )
