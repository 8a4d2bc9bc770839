"""A job whose one task needs more memory outside the heap than Spark's default overhead."""

from pyspark import SparkContext


def hold(megabytes: int) -> int:
    return len(b"x" * (megabytes << 20)) >> 20


with SparkContext() as context:
    print(f"held {context.parallelize([1000], 1).map(hold).sum()} MB")
