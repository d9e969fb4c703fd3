"""Convert Optuna's distributions to the job file's syntax, without importing Optuna."""

from typing import Any

from distopt.errors import InputError


def _get_optuna_class_names(value: object) -> set[str]:
    return {base.__name__ for base in type(value).__mro__ if base.__module__.startswith("optuna.")}


def is_optuna_object(value: object) -> bool:
    return bool(_get_optuna_class_names(value))


def convert_distribution(distribution: Any, label: str) -> dict[str, Any]:
    """Return the search space entry that is equivalent to `distribution`."""
    class_names = _get_optuna_class_names(distribution)
    if "CategoricalDistribution" in class_names:
        return {"choice": list(distribution.choices)}
    if not class_names & {"IntDistribution", "FloatDistribution"}:
        raise InputError(
            f"In the search space, {label} is Optuna's {type(distribution).__name__}. Use its "
            "FloatDistribution, IntDistribution or CategoricalDistribution."
        )
    kind = "int" if "IntDistribution" in class_names else "float"
    entry = {kind: [distribution.low, distribution.high], "log": distribution.log}
    if distribution.step is not None and not distribution.single():
        # With one step, rounding can leave high - low just below Optuna's decimal step.
        entry["step"] = min(distribution.step, distribution.high - distribution.low)
    return entry
