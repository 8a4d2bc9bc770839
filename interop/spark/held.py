"""Holds a job between its two stages for as long as a test needs: held.py FOLDER.

Each second-stage task writes FOLDER/holding-N, and goes on once FOLDER/release exists.
"""

import sys
import time
from collections.abc import Iterable
from operator import add
from pathlib import Path

from pyspark import SparkContext

PATIENCE_SECONDS = 900
folder = Path(sys.argv[1])


def hold(index: int, sums: Iterable[tuple[int, int]]) -> Iterable[tuple[int, int]]:
    (folder / f"holding-{index}").touch()
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (folder / "release").exists():
        if time.monotonic() > deadline:
            raise TimeoutError("the test never released the job")
        time.sleep(0.1)
    return sums


with SparkContext(appName="held") as context:
    numbers = context.parallelize(range(1000), 2).map(lambda number: (number % 2, number))
    sums = numbers.reduceByKey(add, 2).mapPartitionsWithIndex(hold).collect()
    print("The sums are", sorted(sums))
