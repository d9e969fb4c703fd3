"""The options of a job. Flags, job files and keywords share them."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

NUMBER_LIST_EXAMPLES = {"quantiles": "0.1,0.5,0.9", "error_costs": "1,5"}
DURATION_OPTIONS = ("time", "trial_timeout", "lease", "max_latency")
INTERNAL_FIELDS = ("as_given", "inheritance")
DEFAULT_HOLDOUT_FRACTION = 0.2
VALIDATION_KEYS_BY_KIND = {
    **dict.fromkeys((None, "kfold", "stratified"), ("folds", "repeats", "fraction")),
    "group": ("column", "folds", "repeats", "fraction"),
    "time": ("column", "folds", "gap", "fraction"),
    "column": ("column",),
    "holdout": ("repeats", "fraction"),
}

Count = Annotated[int, Meta(ge=1, le=100_000_000)]
Fraction = Annotated[float, Meta(ge=0, lt=1)]
PositiveFraction = Annotated[float, Meta(gt=0, lt=1)]


def _make_meta(description: str) -> Meta:
    return Meta(description=description)


class ValidationOptions(Struct, frozen=True, kw_only=True, omit_defaults=True):
    kind: Annotated[
        Literal["kfold", "stratified", "group", "time", "column", "holdout"] | None,
        _make_meta("How rows are split. Default: shuffled folds, stratified for classes."),
    ] = None
    column: Annotated[str | None, _make_meta("The column of groups, times or fold numbers.")] = None
    folds: Annotated[
        Annotated[int, Meta(ge=2, le=100)] | None,
        _make_meta("Number of folds. Default: 5, of which a short search may use fewer."),
    ] = None
    repeats: Annotated[
        Annotated[int, Meta(ge=1, le=20)] | None,
        _make_meta("Repeat the validation this many times, with other random folds."),
    ] = None
    gap: Annotated[
        str | float,
        _make_meta(
            "With --time-column, time to skip before each validation period: 7d, or a number."
        ),
    ] = 0
    fraction: Annotated[
        PositiveFraction | None,
        _make_meta(
            "Validate on this fraction of the rows, in place of folds. Default for a holdout: 0.2."
        ),
    ] = None
    splitter: Any = None

    @property
    def is_holdout(self) -> bool:
        return self.kind == "holdout" or self.fraction is not None

    @property
    def holdout_fraction(self) -> float:
        return self.fraction or DEFAULT_HOLDOUT_FRACTION


class InheritedOptions(Struct, frozen=True, kw_only=True):
    """The options that came from the model directory in `start_from`, and were not overridden."""

    options: dict[str, Any] = {}
    task: str | None = None
    """The problem type of that model."""


class JobOptions(Struct, frozen=True, kw_only=True):
    data: Annotated[Any, _make_meta("The table.")] = None
    target: Annotated[str | None, _make_meta("The column to predict.")] = None
    name: Annotated[
        Annotated[str, Meta(min_length=1, max_length=200)] | None,
        _make_meta("The job's name. Default: made from the file's name."),
    ] = None
    task: Annotated[
        Literal["binary", "multiclass", "regression", "ranking"] | None,
        _make_meta("The kind of problem. Default: inferred from the target."),
    ] = None
    metric: Annotated[
        Any,
        _make_meta(
            "What to optimise: a LightGBM metric, accuracy, f1, balanced_accuracy, or your own as "
            "file.py:name."
        ),
    ] = None
    objective: Annotated[Any, _make_meta("A LightGBM objective, or your own as file.py:name.")] = (
        None
    )
    time: Annotated[
        float | None, _make_meta("Total time, final training included: 90s, 10m, 2h.")
    ] = None
    trials: Annotated[Count | None, _make_meta("Number of parameter sets to try.")] = None
    seed: Annotated[
        Annotated[int, Meta(ge=0, lt=2**31)],
        _make_meta("Seeds the folds, the search and LightGBM."),
    ] = 0
    algo: Annotated[str, _make_meta("The search strategy: auto, tpe, anneal or random.")] = "auto"
    schedule: Annotated[
        list[Any],
        _make_meta("Search only this learning-rate schedule, or your own as file.py:name."),
    ] = []
    ensemble: Annotated[
        bool, _make_meta("Merge several tuned models into one: more accurate, but larger.")
    ] = False
    derive: Annotated[
        bool, _make_meta("Let an ensemble derive features, such as ratios, from the columns.")
    ] = True
    max_trees: Annotated[Count | None, _make_meta("The most trees that the model may have.")] = None
    max_latency: Annotated[
        float | None, _make_meta("The longest that predicting one row may take: 1ms, 300us.")
    ] = None
    patience: Annotated[
        Count | None, _make_meta("Early stopping rounds. Default: more for lower learning rates.")
    ] = None
    start_from: Annotated[
        list[Any],
        _make_meta(
            "First try the parameters of an earlier job, a JSON file or a model directory. A "
            "directory also supplies its job's options."
        ),
    ] = []
    portfolio: Annotated[bool, _make_meta("First try parameters that suit many tables.")] = True
    racing: Annotated[bool, _make_meta("Prune unpromising trials after a fold or two.")] = True
    params: Annotated[dict[str, Any], _make_meta("A fixed LightGBM parameter, as NAME=VALUE.")] = {}
    space: Annotated[Any, _make_meta("What to search; each entry replaces the default one.")] = None
    default_space: Annotated[
        bool | None,
        _make_meta(
            "Also search the default ranges of parameters that your space leaves out. Default: "
            "yes, unless it uses hp.*."
        ),
    ] = None

    sample: Annotated[
        Annotated[int, Meta(ge=100)] | None,
        _make_meta("Search on about this many rows, drawn at random. Default: all the rows."),
    ] = None
    features: Annotated[list[str], _make_meta("Use only these columns.")] = []
    drop: Annotated[list[str], _make_meta("Leave these columns out.")] = []
    keep: Annotated[
        list[str], _make_meta("Use these columns even if they look like an id or a leak.")
    ] = []
    categorical: Annotated[list[str], _make_meta("Read these columns as categories.")] = []
    text: Annotated[list[str], _make_meta("Read these columns as free text, word by word.")] = []
    weight: Annotated[str | None, _make_meta("The column of row weights.")] = None
    offset: Annotated[
        str | None, _make_meta("A column that is added to the model's raw score.")
    ] = None
    exposure: Annotated[
        str | None,
        _make_meta("A column that the prediction is proportional to, such as years insured."),
    ] = None
    positive: Annotated[
        str | bool | float | None,
        _make_meta(
            "The positive class. Default: 1, true or yes; otherwise, for a metric such as f1, "
            "the rarer class."
        ),
    ] = None
    query: Annotated[str | None, _make_meta("The column that groups rows for ranking.")] = None
    monotone: Annotated[
        dict[str, Literal[-1, 0, 1]], _make_meta("A monotone constraint, as COLUMN=1 or COLUMN=-1.")
    ] = {}

    quantiles: Annotated[
        Annotated[list[PositiveFraction], Meta(max_length=20)] | None,
        _make_meta("Predict these quantiles of the target: 0.1,0.5,0.9."),
    ] = None
    threshold: Annotated[
        PositiveFraction | Literal["auto"] | None,
        _make_meta(
            "The probability above which a row is of the positive class, or auto to tune it for "
            "the metric."
        ),
    ] = None
    error_costs: Annotated[
        Annotated[list[Annotated[float, Meta(gt=0, le=1e15)]], Meta(min_length=2, max_length=2)]
        | None,
        _make_meta(
            "Tune the threshold for these costs of a false positive and a false negative: 1,5."
        ),
    ] = None

    validation: Annotated[ValidationOptions, _make_meta("How trials are validated.")] = (
        ValidationOptions()
    )
    valid: Annotated[Any, _make_meta("A table to validate on, in place of folds.")] = None
    test: Annotated[Any, _make_meta("A table for the test score; never trained on.")] = None
    test_fraction: Annotated[
        Fraction | None,
        _make_meta(
            "Fraction of rows held out from the search, to score its result. Default: 0.1 with at "
            "least 20,000 rows and 60 s, otherwise 0."
        ),
    ] = None

    encoding: Annotated[str | None, _make_meta("The file's encoding. Default: detected.")] = None
    sep: Annotated[str | None, _make_meta("The separator. Default: detected.")] = None
    header: Annotated[
        bool | None, _make_meta("Whether the first row names the columns. Default: detected.")
    ] = None
    na: Annotated[list[str], _make_meta("Another value that means missing, such as -999.")] = []
    decimal: Annotated[
        Literal[".", ","] | None, _make_meta("The decimal mark. Default: detected.")
    ] = None
    date_order: Annotated[
        Literal["dmy", "mdy", "ymd"] | None, _make_meta("How to read dates such as 01/02/03.")
    ] = None
    sheet: Annotated[str | None, _make_meta("The sheet. Default: the first with a table.")] = None

    trial_timeout: Annotated[
        float | None,
        _make_meta(
            "Fail a trial that runs longer than this. Default: 100 times the slowest trial so "
            "far, and at least 5m."
        ),
    ] = None
    lease: Annotated[
        Annotated[float, Meta(ge=1)],
        _make_meta(
            "How long a worker may be silent before its trial goes to another. Default: 10s."
        ),
    ] = 10.0
    mlflow: Annotated[bool, _make_meta("Log the job, its trials and its model to MLflow.")] = False
    as_given: Any = None
    """The options that a later job may inherit from this job's model directory."""
    inheritance: InheritedOptions = InheritedOptions()
