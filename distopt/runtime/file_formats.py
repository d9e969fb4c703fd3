"""File conventions that distopt's readers share with those of a model directory's scripts."""

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
FEATHER_SUFFIXES = (".feather", ".arrow", ".ipc")
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson", ".json")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
SEPARATORS = (",", ";", "\t", "|")
# With several partitions, the order of a Delta table's rows differs from one scan to the next.
DELTA_SESSION_CONFIG = {"datafusion.execution.target_partitions": "1"}
