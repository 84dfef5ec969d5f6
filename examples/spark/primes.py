"""Counts primes on Spark, then keeps both workers busy so that there is a job to tear down."""

import math
import os
import time

from pyspark import SparkContext


def is_prime(number: int) -> bool:
    return all(number % divisor for divisor in range(2, math.isqrt(number) + 1))


spark = SparkContext(appName="primes")
spark.setLogLevel("WARN")
print("primes below 100000:", spark.range(2, 100_000, numSlices=8).filter(is_prime).count(), flush=True)
print("a second job now runs for ten minutes; try: reeve teardown --wait", os.environ["MESOS_FRAMEWORK_ID"], flush=True)
spark.parallelize([600, 600], 2).foreach(time.sleep)
