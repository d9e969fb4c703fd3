"""Infer the problem type from the target column, and encode its labels for LightGBM."""

from dataclasses import dataclass, replace

import msgspec
import numpy as np
import pyarrow as pa

from distopt.data.cells import ArrowCells, decode_arrow_column, is_text
from distopt.data.schema import (
    Column,
    convert_column_errors,
    has_decimal_codes,
    infer_column,
    parse_column_as,
)
from distopt.errors import InputError, format_names, make_unknown_name_error
from distopt.runtime.documents import ColumnState
from distopt.runtime.encoders.base import Conventions, Floats
from distopt.runtime.encoders.category import CategoryEncoder, Label
from distopt.schemas import ProblemType

MAX_CLASSES = 1_000
MAX_INFERRED_CLASSES = 10
MAX_NUMERIC_STRING_CLASSES = 100
MIN_MEAN_CLASS_ROWS = 10
DEFAULT_GRADE_COUNT = 31  # the length of LightGBM's default label_gain
CLASSIFICATION_TYPES = ("binary", "multiclass")
POSITIVE_LABELS = ("true", "yes", "positive")
NEGATIVE_POSITIVE_PAIRS = (("0", "1"), ("-1", "1"), ("n", "y"), ("f", "t"), ("neg", "pos"))


@dataclass(frozen=True)
class TargetHints:
    """What the other options imply about the target."""

    problem_type: ProblemType | None = None
    requires_classes: bool = False
    is_metric_asymmetric: bool = False
    """True if the metric depends on which class is positive."""
    has_offsets: bool = False
    """With offsets, a target of a few distinct integers holds counts, not classes."""
    grade_count: int = DEFAULT_GRADE_COUNT
    """Ranking labels are below this."""
    is_typed: bool = False
    """True if the source stores column types, so numeric-looking strings remain strings."""
    is_categorical: bool = False
    """`--categorical` names the target, so text such as 'NA' is a class."""


def read_target(
    name: str,
    raw: pa.ChunkedArray,
    conventions: Conventions,
    hints: TargetHints,
    positive: Label | None,
    notes: list[str],
) -> tuple[ProblemType, Column, Floats]:
    """Return the problem type, the target column and the labels, with NaN for a missing label."""
    problem_type = hints.problem_type
    if hints.is_categorical and problem_type not in (None, *CLASSIFICATION_TYPES):
        raise InputError(
            f"--categorical names the target {name!r}, but the task is {problem_type}. Remove it "
            "from --categorical, or use --task multiclass."
        )
    is_classification = (
        hints.requires_classes
        or hints.is_categorical
        or problem_type in CLASSIFICATION_TYPES
        or positive is not None
    )
    if problem_type is None and not is_classification:
        is_string_label = hints.is_typed and not hints.has_offsets and _has_few_strings(raw)
        is_classification = is_string_label or has_decimal_codes(raw)
    column_notes: list[str] = []
    if not is_classification:
        column, labels = infer_column(name, raw, conventions, notes=column_notes)
    if is_classification or column.kind == "category":
        column, labels = read_classes(name, raw, conventions, hints, notes)
    else:
        notes += column_notes
    distinct = np.unique(labels[~np.isnan(labels)])
    if len(distinct) < 2:
        values_text = format_names(column.categories or distinct.tolist()) or "nothing"
        raise InputError(
            f"The target {name!r} holds only {values_text}, so there is nothing to predict. Check "
            "--target, or add rows with other outcomes."
        )
    if column.kind in ("date", "time"):
        raise InputError(f"The target {name!r} holds {column.kind}s. Turn them into numbers.")
    if np.isinf(distinct).any() or np.abs(distinct).max() > np.finfo(np.float32).max:
        row_index = int(np.nanargmax(np.abs(labels)))
        raise InputError(
            f"The target {name!r} is {labels[row_index]} in row {row_index + 1:,}, which is not a "
            "finite single-precision number, as LightGBM needs. Correct or remove such rows."
        )

    if problem_type is None and column.kind == "number":
        has_few_integers = len(distinct) <= MAX_INFERRED_CLASSES and not (distinct % 1).any()
        if len(distinct) == 2 or (has_few_integers and not hints.has_offsets):
            return read_target(
                name, raw, conventions, replace(hints, requires_classes=True), positive, notes
            )
        problem_type = "regression"
    if problem_type is None or problem_type in CLASSIFICATION_TYPES:
        if positive is None and len(column.categories) == 2 and problem_type != "multiclass":
            positive = _choose_positive_class(
                column.categories, labels, hints.is_metric_asymmetric, notes
            )
        return _finalize_classes(column, labels, problem_type, positive)
    if column.kind == "category":
        raise InputError(
            f"{problem_type.capitalize()} needs numbers, but the target {name!r} holds "
            f"{format_names(column.categories, 4)}. Use --task multiclass, or --na for missing "
            "values."
        )
    if problem_type == "ranking":
        check_grades(name, distinct, hints.grade_count)
    return problem_type, column, labels


def read_classes(
    name: str, raw: pa.ChunkedArray, conventions: Conventions, hints: TargetHints, notes: list[str]
) -> tuple[Column, Floats]:
    """Return the target as a column of classes, and each row's class index or NaN.

    The strings of a typed table are classes exactly as they are stored, unless they are blank.
    """
    with convert_column_errors(name):
        cells = ArrowCells(name, raw, conventions)
        if hints.is_typed and is_text(cells.source):
            pairs = zip(cells.untrimmed_texts, cells.texts, strict=True)
            state: ColumnState = {"categories": sorted({stored for stored, text in pairs if text})}
            labels = CategoryEncoder().read(cells, state)
        else:
            state, labels = CategoryEncoder().fit_column(cells, keep_markers=hints.is_categorical)
    notes += cells.notes
    has_text = ~np.isnan(cells.expand_to_rows([0.0 if text else np.nan for text in cells.texts]))
    if marker_count := np.count_nonzero(has_text & np.isnan(labels)):
        notes.append(
            f"The target {name!r} has a missing-value marker in {marker_count:,} of its rows. If "
            f"that marker is a class, add --categorical {name!r}."
        )
    return Column(name=name, kind="category", **state), labels


def _has_few_strings(raw: pa.ChunkedArray) -> bool:
    """Return True for strings that repeat as classes do, unlike measurements stored as text."""
    if not is_text(values := decode_arrow_column(raw)):
        return False
    limit = min(MAX_NUMERIC_STRING_CLASSES, len(values) // MIN_MEAN_CLASS_ROWS)
    return len(values.drop_null().unique()) <= max(MAX_INFERRED_CLASSES, limit)


def check_grades(name: str, labels: Floats, grade_count: int) -> None:
    """Raise unless every ranking label is an integer in `range(grade_count)`."""
    if not np.isin(labels, np.arange(grade_count)).all():
        raise InputError(
            f"Ranking needs whole labels from 0 to {grade_count - 1}, and {name!r} has others. "
            "Turn them into such grades, or give --param label_gain=0,1,3,... with a gain for "
            "each label."
        )


def _choose_positive_class(
    classes: list[Label], labels: Floats, is_metric_asymmetric: bool, notes: list[str]
) -> Label:
    """Return the default positive class of a binary target.

    A conventional label such as "yes" has precedence, then the minority class if
    `is_metric_asymmetric`, then the second class.
    """
    words = [str(label).casefold() for label in classes]
    for index, other_index in ((1, 0), (0, 1)):
        if (
            words[index] in POSITIVE_LABELS
            or (words[other_index], words[index]) in NEGATIVE_POSITIVE_PAIRS
        ):
            return classes[index]
    if not is_metric_asymmetric:
        return classes[1]
    minority_class = classes[int(np.nanmean(labels) <= 0.5)]
    notes.append(
        "The positive class is the rarer one. To choose the other, name it with --positive."
    )
    return minority_class


def _finalize_classes(
    column: Column, labels: Floats, problem_type: ProblemType | None, positive: Label | None
) -> tuple[ProblemType, Column, Floats]:
    """Validate the classes, and give the `positive` class the code 1."""
    classes = column.categories
    name = column.name
    if len(classes) > min(MAX_CLASSES, max(2, np.count_nonzero(~np.isnan(labels)) / 2)):
        raise InputError(
            f"The target {name!r} has {len(classes):,} classes. There may be at most "
            f"{MAX_CLASSES:,}, and at most one for every two rows. Merge rare classes, or use "
            "--task regression for numbers."
        )
    if len(classes) > 2 and (problem_type == "binary" or positive is not None):
        raise InputError(
            f"A binary task has two classes, but {name!r} has {format_names(classes)}. "
            "Use --task multiclass without --positive, or --na for a class that means missing."
        )
    if positive is not None:
        (code,), _ = parse_column_as(column, pa.chunked_array([[str(positive)]]), Conventions())
        if np.isnan(code):
            raise make_unknown_name_error("positive class", positive, map(str, classes))
        if code == 0:
            column = msgspec.structs.replace(column, categories=classes[::-1])
            labels = 1 - labels
    if problem_type is None:
        problem_type = "binary" if len(classes) == 2 else "multiclass"
    return problem_type, column, labels
