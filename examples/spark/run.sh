#!/bin/sh
# Usage: run.sh [JOB.py [ARGUMENT...]]
#
# Runs Spark's standalone master, two workers and a job's driver as the tasks of
# one framework, on loopback, until Ctrl-C or a teardown. Needs reeve, java and
# pyspark on PATH, and agents on this host with 6 GB of memory between them.
set -eu

here=$(cd "$(dirname "$0")" && pwd)
job=$(realpath "${1:-$here/primes.py}")
[ $# -eq 0 ] || shift

SPARK_HOME=$(python3 -c 'import pyspark; print(pyspark.__path__[0])')
SPARK_SECRET=$(python3 -c 'import secrets; print(secrets.token_hex())')
export SPARK_HOME SPARK_SECRET SPARK_MASTER_PORT="${SPARK_MASTER_PORT:-7077}"

exec reeve run --name spark --count 4 --cpus 0.5 --mem 1500 --tag \
	--env PATH --env SPARK_HOME --env SPARK_SECRET --env SPARK_MASTER_PORT \
	-- "$here/task.sh" "$job" "$@"
