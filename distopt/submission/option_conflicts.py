"""Refuse combinations of options in which one option would have no effect."""

from collections.abc import Sequence

from distopt.config.options import JobOptions
from distopt.data.readers import open_source
from distopt.data.source import ReadOptions
from distopt.data.target import CLASSIFICATION_TYPES, TargetHints
from distopt.errors import InputError
from distopt.schedules import CONSTANT_RATE_BOOSTING
from distopt.schemas import Params

FORMATS_BY_READ_OPTION = {
    "sheet": ({"excel"}, "a workbook"),
    "sep": ({"csv"}, "a delimited text file"),
    "encoding": ({"csv"}, "a delimited text file"),
    "header": ({"csv", "excel"}, "a delimited text file or a workbook"),
}

type OptionKey = tuple[str, str | None]
"""An option's name, and one of its entries or None for all of them."""


class OptionConflictError(InputError):
    """An option cannot take effect. If one of `candidates` is inherited, it is dropped instead.

    The candidates are `option`, or only its `entry`, and then each of `alternatives`.
    """

    def __init__(
        self,
        cause: str,
        remedy: str = "",
        *,
        option: str = "",
        entry: str | None = None,
        alternatives: Sequence[OptionKey] = (),
    ) -> None:
        super().__init__(f"{cause} {remedy}".strip())
        self.cause = cause
        self.candidates = [(option, entry), *alternatives]


def check_option_combinations(
    options: JobOptions, fixed_params: Params, hints: TargetHints
) -> None:
    """Run the checks that do not need the table."""
    _check_validation_options(options)
    if options.positive is not None and hints.problem_type not in (None, *CLASSIFICATION_TYPES):
        raise OptionConflictError(
            f"--positive names one of two classes, and this task is {hints.problem_type}.",
            "Leave it out.",
            option="positive",
        )
    boosting = fixed_params.get("boosting")
    if options.patience and boosting in CONSTANT_RATE_BOOSTING:
        raise OptionConflictError(
            f"--patience has no effect, as boosting={boosting} has no early stopping.",
            "Leave it out, and set num_iterations.",
            option="patience",
            alternatives=[("params", "boosting")],
        )


def _check_validation_options(options: JobOptions) -> None:
    validation = options.validation
    if validation.is_holdout and validation.folds:
        raise InputError("--holdout makes one split, in place of --folds. Give only one of them.")
    if options.valid is not None and validation.is_holdout:
        raise InputError(
            "With --valid, that table is the only validation. Leave out --holdout or --valid."
        )
    has_split_count = validation.folds or validation.is_holdout
    if validation.kind == "column" and has_split_count:
        raise InputError("--fold-column defines the splits. Leave out --folds and --holdout.")
    has_other_kind = validation.kind not in (None, "group")
    if validation.splitter is not None and (
        has_split_count or validation.repeats or has_other_kind
    ):
        raise InputError(
            "The splitter defines the splits. Leave out validation's kind, folds, repeats and "
            "fraction."
        )


def check_read_options(options: JobOptions, training_format: str | None) -> None:
    """Raise InputError for a read option that applies to none of the job's tables."""
    scored_tables = [table for table in (options.valid, options.test) if table is not None]
    for option, (formats, description) in FORMATS_BY_READ_OPTION.items():
        value = getattr(options, option)
        # Every other format already has column names and Unicode text.
        is_implied = value is True or (option == "encoding" and _is_utf8(str(value)))
        if value is None or is_implied or training_format in formats:
            continue
        sources = (
            open_source(table, ReadOptions.from_job_options(options)) for table in scored_tables
        )
        if not any(source.layout.get("format") in formats for source in sources):
            flag = "--no-header" if option == "header" else f"--{option}"
            raise InputError(
                f"{flag} applies only to {description}, and the table is not one. Leave it out."
            )


def _is_utf8(encoding: str) -> bool:
    return encoding.lower().replace("_", "-") in ("utf-8", "utf8")
