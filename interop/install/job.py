"""Stands for the user's job in the README's commands."""

from pyspark import SparkConf, SparkContext

QUICK_START = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"

conf = SparkConf().setAppName("job").set("spark.executor.instances", "1")
conf.set("spark.executor.extraJavaOptions", QUICK_START)
conf.set("spark.yarn.am.extraJavaOptions", QUICK_START)
with SparkContext(conf=conf) as context:
    print(f"On {context.master}, the sum is {context.range(101, numSlices=2).sum()}")
