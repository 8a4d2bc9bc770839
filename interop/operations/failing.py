"""A job whose one task goes wrong in its executor's JVM, in the way that the argument names."""

import os
import signal
import sys
import time
from pathlib import Path

from pyspark.sql import SparkSession

ALLOCATIONS = {
    "heap": ("allocate", 560),
    "direct": ("allocateDirect", 260),
    "none": ("allocate", 1),
}


def crash_the_executor(_: int) -> None:
    """A Python worker's parent is a daemon, whose parent is the JVM."""
    stat = Path(f"/proc/{os.getppid()}/stat").read_text()
    os.kill(int(stat.rsplit(")", 1)[1].split()[1]), signal.SIGSEGV)
    time.sleep(60)


spark = SparkSession.builder.appName("<b>failing</b>").getOrCreate()
if sys.argv[1] == "crash":
    spark.sparkContext.parallelize([0], 1).foreach(crash_the_executor)
else:
    method, megabytes = ALLOCATIONS[sys.argv[1]]
    call = f"reflect('java.nio.ByteBuffer', '{method}', int(id) + {megabytes << 20})"
    spark.range(0, 1, 1, 1).selectExpr(call).collect()
print("the task passed")
spark.stop()
