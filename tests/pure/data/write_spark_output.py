"""Regenerate `spark_output.zip`, which holds small tables that Spark wrote. Requires Java.

Beside each table directory NAME, NAME.json holds the rows that Spark reads back, ordered by `id`.
"""

import json
import shutil
import tempfile
from pathlib import Path

from pyspark.sql import SparkSession

COLUMNS = [
    "cast(id as int) as id",
    "cast(id * 0.5 + 0.25 as double) as x",
    "element_at(array('00123', '123', null, 'a/b=c: 50%'), cast(id % 4 as int) + 1) as zip",
    r"""element_at(array('plain', 'a, b', '5" disk, "new"', 'C:\\dir', 'C:\\a, b\\', null),
        cast(id % 6 as int) + 1) as note""",
    "if(id < 8, null, cast(id % 3 as int)) as late",
    "cast(id % 2 as int) as y",
]
TIMESTAMP = "cast(if(id % 2 = 0, '9999-12-31 00:00:00', '0001-01-02 03:04:05') as timestamp) as at"


def write_tables(spark, output_directory):
    frame = spark.range(0, 24, numPartitions=3).selectExpr(*COLUMNS)

    def write_table(name, table, file_format, partition_by=None, **options):
        path = str(output_directory / name)
        table.write.save(path, file_format, partitionBy=partition_by, **options)
        read_back = spark.read.load(path, file_format, table.schema, **options)
        as_text = read_back.selectExpr(
            *(f"cast(`{column}` as string) as `{column}`" for column in read_back.columns)
        )
        rows = sorted((row.asDict() for row in as_text.collect()), key=lambda row: int(row["id"]))
        (output_directory / f"{name}.json").write_text(json.dumps(rows))

    write_table("parquet", frame.selectExpr("*", TIMESTAMP), "parquet")
    write_table("parquet_partitioned", frame, "parquet", "zip")
    write_table("csv", frame, "csv")
    write_table("csv_header", frame, "csv", header=True)
    write_table("csv_gzip", frame, "csv", header=True, compression="gzip", sep="|")
    write_table("csv_partitioned", frame, "csv", "zip", header=True)
    write_table("csv_empty_first_part", frame.where("id >= 8"), "csv")
    write_table("csv_header_empty_first_part", frame.where("id >= 8"), "csv", header=True)
    write_table("csv_snappy", frame, "csv", compression="snappy")
    write_table("json", frame, "json")
    write_table("json_bzip2", frame, "json", compression="bzip2")
    write_table("orc", frame, "orc")


if __name__ == "__main__":
    session = (
        SparkSession.builder.master("local[1]")
        .config("spark.ui.enabled", "false")
        .config("spark.driver.bindAddress", "127.0.0.1")
        .config("spark.driver.host", "127.0.0.1")
        .config("spark.sql.session.timeZone", "UTC")
        .getOrCreate()
    )
    with session, tempfile.TemporaryDirectory() as directory:
        write_tables(session, Path(directory))
        shutil.make_archive(str(Path(__file__).with_name("spark_output")), "zip", directory)
