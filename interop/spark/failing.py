"""Fails once its Spark context is up."""

from pyspark.sql import SparkSession

SparkSession.builder.getOrCreate()
raise ValueError("the input has no column named price")
