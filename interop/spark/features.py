"""Uses shipped files, a Python UDF and dynamic allocation: features.py FOLDER NAME OTHER.

Needs `--py-files labels.py`, and an archive linked as `words`. It waits for the job OTHER while
it holds an executor, so it ends only if both run at once. It reports in FOLDER/NAME.json.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

from labels import label
from pyspark.sql import SparkSession
from pyspark.sql.functions import udf

PATIENCE_SECONDS = 180


def wait_until(what: str, condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting until {what}")
        time.sleep(0.1)


def main(folder: Path, name: str, other: str) -> None:
    spark = SparkSession.builder.appName(name).getOrCreate()
    context = spark.sparkContext

    def meet(_: int) -> str:
        (folder / name).touch()
        wait_until(f"{other} runs a task", (folder / other).exists)
        return os.environ["CONTAINER_ID"]

    def count_executors() -> int:
        with_driver: int = context._jsc.sc().getExecutorMemoryStatus().size()
        return with_driver - 1

    labelled = spark.range(0, 30_000, numPartitions=2).select(udf(label)("id").alias("label"))
    counts = labelled.groupBy("label").count()
    tasks = context.parallelize([0], 1)
    report = {
        "driver": os.environ.get("CONTAINER_ID"),
        "first_executor": tasks.map(meet).collect()[0],
        "counts": {row["label"]: row["count"] for row in counts.collect()},
    }
    if spark.conf.get("spark.dynamicAllocation.enabled", "false") == "true":
        wait_until("the idle executor is released", lambda: count_executors() == 0)
        report["last_executor"] = tasks.map(meet).collect()[0]
    (folder / f"{name}.json").write_text(json.dumps(report))
    spark.stop()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3])
