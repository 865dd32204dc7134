"""Run the DAG once, in Airflow's environment, and write down how its tasks ended."""

import json
import sys
from datetime import datetime
from pathlib import Path

try:
    from airflow.dag_processing.dagbag import DagBag
except ImportError:  # Airflow 3.1
    from airflow.models.dagbag import DagBag

bag = DagBag()
assert not bag.import_errors, bag.import_errors
dag = bag.dags["daskem_nightly"]
run = dag.test(logical_date=datetime.fromisoformat(sys.argv[1]), run_conf=json.loads(sys.argv[2]))
tasks = {each.task_id: [each.state, each.try_number] for each in run.get_task_instances()}
Path("tasks.json").write_text(json.dumps(tasks))
