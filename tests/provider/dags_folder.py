"""Drives the Airflow that runs inside the test process."""

import shutil
import textwrap

from airflow.models import TaskInstance
from airflow.models.renderedtifields import RenderedTaskInstanceFields
from airflow.utils.session import create_session
from sqlalchemy import select

from tests.support.airflow_home import IMPORTS, IS_AIRFLOW_2, LOADER
from tests.support.projects import CASES, write_project

if IS_AIRFLOW_2:
    from airflow.models import DagBag
    from airflow.models.xcom import XCom as XComModel
else:
    from airflow.dag_processing.dagbag import DagBag
    from airflow.models.xcom import XComModel

PREAMBLE = f"""\
from pathlib import Path
{IMPORTS}
from airflow_sqlx import SqlxDag, SqlxTaskGroup
HERE = Path(__file__).parent
"""


def dag_bag(path):
    return DagBag(path) if IS_AIRFLOW_2 else DagBag(path, bundle_path=path)


def run_dag(dag, conf=None, **options):
    if IS_AIRFLOW_2:
        # Without this, it would know none of the DAG's datasets.
        dag.sync_to_db()
        return FinishedRun(dag.test(run_conf=conf, execution_date=options.get("logical_date")))
    return FinishedRun(dag.test(run_conf=conf, **options))


def serialized(dag):
    from airflow.serialization import serialized_objects

    if IS_AIRFLOW_2:
        return serialized_objects.SerializedDAG.to_dict(dag)
    return serialized_objects.LazyDeserializedDAG.from_dag(dag).data


class DagsFolder:
    name = "ds"

    def __init__(self, path):
        self.path = path

    def project(self, files, folder=None):
        """Write a project. A name with no folder is a file in `definitions`."""
        outside = ("airflow.yaml", "workflow_settings.yaml", "includes/")
        files = {name if name.startswith(outside) else f"definitions/{name}": text for name, text in files.items()}
        return write_project(self.path / (folder or self.name), files, self.name)

    def copy_case(self, case):
        """Copy a project of tests/cases/airflow, under the test's own DAG id and dataset."""
        folder = shutil.copytree(CASES / "airflow" / case, self.path / self.name)
        for path in folder.rglob("*.yaml"):
            path.write_text(path.read_text().replace(case.replace("-", "_"), self.name))
        return folder

    def parse(self, source=None):
        """Parse the loader, or a DAG file in which PROJECT is the project's folder and NAME its name."""
        preamble = f"{PREAMBLE}NAME = {self.name!r}\nPROJECT = HERE / NAME\n"
        (self.path / "dags.py").write_text(preamble + textwrap.dedent(source) if source else LOADER)
        return dag_bag(self.path)

    def dag(self, files=None, source=None):
        if files is not None:
            self.project(files)
        bag = self.parse(source)
        assert not bag.import_errors
        assert self.name in bag.dags, [dag.doc_md for dag in bag.dags.values()]
        return bag.dags[self.name]

    def run(self, conf=None, **options):
        """Parse afresh, as a worker would, and run the DAG."""
        if not (self.path / "dags.py").exists():
            self.dag()
        return run_dag(dag_bag(self.path).dags[self.name], conf, **options)


class FinishedRun:
    def __init__(self, run):
        self.dag_id, self.run_id, self.state = run.dag_id, run.run_id, run.state
        with create_session() as session:
            tasks = session.scalars(select(TaskInstance).filter_by(dag_id=self.dag_id, run_id=self.run_id)).all()
            self.states = {task.task_id: task.state for task in tasks}
            self.started = {task.task_id for task in tasks if task.try_number}

    def with_state(self, state):
        """The tasks' names, without their datasets."""
        return {task_id.rpartition(".")[2] for task_id, found in self.states.items() if found == state}

    def xcom(self, task_id, key="report"):
        with create_session() as session:
            wanted = select(XComModel).filter_by(dag_id=self.dag_id, run_id=self.run_id, task_id=task_id, key=key)
            return session.scalars(wanted).one().value

    def rendered(self, task_id):
        with create_session() as session:
            wanted = select(TaskInstance).filter_by(dag_id=self.dag_id, run_id=self.run_id, task_id=task_id)
            return RenderedTaskInstanceFields.get_templated_fields(session.scalars(wanted).one(), session=session)
