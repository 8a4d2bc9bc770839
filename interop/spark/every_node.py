"""Runs one task on each of two executors, and shuffles between them.

Needs `--py-files labels.py`, and an archive linked as `words`.
"""

import os
import sys
from collections.abc import Iterable
from operator import add

from labels import label
from pyspark import SparkContext


def announce(numbers: Iterable[int]) -> Iterable[int]:
    print(f"A task ran on {os.environ['NM_HOST']}:{os.environ['NM_PORT']}", file=sys.stderr)
    return numbers


with SparkContext(appName="every node") as context:
    # A barrier stage starts only when all its tasks can run at once.
    numbers = context.parallelize(range(30_000), 2).barrier().mapPartitions(announce)
    counts = numbers.map(lambda number: (label(number), 1)).reduceByKey(add).collect()
    print("The counts are", sorted(counts))
