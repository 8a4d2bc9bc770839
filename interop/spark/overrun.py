"""One task, which takes far more memory than its executor has in its first attempt only."""

import time

from pyspark import SparkContext, TaskContext


def attempt(_: int) -> int:
    context = TaskContext.get()
    assert context is not None
    if context.attemptNumber() == 0:
        held = b"x" * (2 << 30)
        time.sleep(60)
        del held
    return context.attemptNumber()


print("done in attempt", SparkContext().parallelize([0], 1).map(attempt).collect()[0])
