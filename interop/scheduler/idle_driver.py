"""Starts Spark, prints its application's id, and waits to be ended."""

import signal

from pyspark import SparkContext

context = SparkContext(appName="idle driver")
print("started", context.applicationId, flush=True)
signal.pause()
