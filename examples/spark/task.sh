#!/bin/sh
# One task of run.sh. Its index makes it the master, the driver or a worker.
set -eu

export SPARK_LOCAL_IP=127.0.0.1 SPARK_LOCAL_HOSTNAME=127.0.0.1 SPARK_DAEMON_MEMORY=256m
export SPARK_CONF_DIR="$PWD" SPARK_LOCAL_DIRS="$PWD"
master=spark://127.0.0.1:$SPARK_MASTER_PORT

# Without a secret, Spark would run code for any user of this host.
umask 077
cat >spark-defaults.conf <<END
spark.authenticate true
spark.authenticate.secret $SPARK_SECRET
spark.master.rest.enabled false
spark.ui.enabled false
spark.ui.killEnabled false
spark.driver.memory 512m
spark.executor.memory 512m
END

case $REEVE_TASK_INDEX in
0) "$SPARK_HOME/bin/spark-class" org.apache.spark.deploy.master.Master --host 127.0.0.1 --port "$SPARK_MASTER_PORT" --webui-port 0 ;;
1) "$SPARK_HOME/bin/spark-submit" --master "$master" "$@" ;;
*) "$SPARK_HOME/bin/spark-class" org.apache.spark.deploy.worker.Worker --cores 1 --memory 512m --work-dir work --webui-port 0 "$master" ;;
esac
