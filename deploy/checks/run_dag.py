"""Run the DAG once, in Airflow's environment, and write down how its tasks ended."""

import json
import sys
from datetime import datetime, timedelta
from pathlib import Path

from airflow.dag_processing.dagbag import DagBag

bag = DagBag()
assert not bag.import_errors, bag.import_errors
dag = bag.dags["daskem_nightly"]
for task in dag.tasks:
    task.retry_delay = timedelta(seconds=1)
run = dag.test(logical_date=datetime.fromisoformat(sys.argv[1]), run_conf=json.loads(sys.argv[2]))
tasks = {each.task_id: [each.state, each.try_number] for each in run.get_task_instances()}
Path("tasks.json").write_text(json.dumps(tasks))
