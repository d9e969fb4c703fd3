"""Labels, weights and similar values that are passed as arrays instead of column names."""

from typing import Any

from distopt.errors import InputError

COLUMN_ROLES = ("target", "weight", "query", "offset", "exposure")


def is_array_like(value: object) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str)


def attach_column_values(options: dict[str, Any]) -> dict[str, Any]:
    """Return `options` with each array in COLUMN_ROLES added to its table, and replaced by a name.

    A pair (X, y) in `valid` or `test` becomes one table too.
    """
    arrays = {role: options[role] for role in COLUMN_ROLES if is_array_like(options.get(role))}
    pairs = {key: options[key] for key in ("valid", "test") if isinstance(options.get(key), tuple)}
    if pairs and "target" not in arrays:
        raise InputError(
            "A pair (X, y) as valid or test needs the labels themselves as the target."
        )
    if not arrays:
        return options
    from distopt.data.frames import append_role_columns

    for role, values in arrays.items():
        check_index_alignment(options["data"], values, role)
    for key, pair in pairs.items():
        if len(pair) != 2:
            raise InputError(f"{key} has {len(pair)} parts. Give a table, or a pair (X, y).")
        check_index_alignment(pair[0], pair[1], f"target of {key}")
    table, column_names = append_role_columns(options["data"], arrays)
    updated = {**options, **column_names, "data": table}
    for key, (features, labels) in pairs.items():
        updated[key], _ = append_role_columns(features, {"target": labels})
    return updated


def check_index_alignment(table: Any, values: Any, role: str) -> None:
    """Raise InputError if the pandas indexes contradict matching `values` to rows by position.

    Aligning by index is not safe either, because either index may have been reset.
    """
    import pandas as pd

    if not all(isinstance(operand, pd.DataFrame | pd.Series) for operand in (table, values)):
        return
    table_index = table.index.to_flat_index()
    values_index = values.index.to_flat_index()
    if len(table_index) != len(values_index) or table_index.equals(values_index):
        return
    is_in_table = values_index.isin(table_index)
    default_index = pd.RangeIndex(len(table_index))
    is_reset = table_index.equals(default_index) or values_index.equals(default_index)
    if is_in_table.all() and table_index.isin(values_index).all():
        cause = "the table's index in another order"
    elif is_in_table.any() and not is_reset:
        cause = "other rows in its index"
    else:
        return
    raise InputError(
        f"The {role} has {cause}. Pass values.loc[table.index] to match rows by index, or "
        "values.to_numpy() to match them by position."
    )
