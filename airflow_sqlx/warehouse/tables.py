"""Looks tables up, changes their metadata and makes their datasets."""

import logging

from airflow_sqlx.graph.model import Target
from airflow_sqlx.planning.table_state import Resource, TableState
from airflow_sqlx.warehouse.rest import Api, ApiError, path

log = logging.getLogger(__name__)


class _PolicyReference(Resource, frozen=True):
    policy_id: str


class _Policy(Resource, frozen=True):
    row_access_policy_reference: _PolicyReference


class _Policies(Resource, frozen=True):
    row_access_policies: list[_Policy] = []
    next_page_token: str | None = None


class Tables:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._missing_datasets: set[tuple[str, str]] = set()

    def get(self, target: Target) -> TableState | None:
        """None only on a definite 404: taking any other error for one would replace a table that exists."""
        try:
            return self._api.call("GET", _path(target), TableState)
        except ApiError as error:
            if not error.not_found:
                raise
            if error.message.startswith("Not found: Dataset"):
                self._missing_datasets.add((target.project, target.dataset))
            return None

    def dataset_is_missing(self, target: Target) -> bool:
        """As far as looking tables up has shown."""
        return (target.project, target.dataset) in self._missing_datasets

    def ask_if_dataset_is_missing(self, target: Target) -> bool:
        try:
            self._api.call("GET", path("projects", target.project, "datasets", target.dataset), object)
        except ApiError as error:
            if error.not_found:
                self._missing_datasets.add((target.project, target.dataset))
        return self.dataset_is_missing(target)

    def create_dataset(self, target: Target, location: str) -> None:
        body = {"datasetReference": {"projectId": target.project, "datasetId": target.dataset}}
        try:
            url = path("projects", target.project, "datasets")
            self._api.call("POST", url, object, body=body | ({"location": location} if location else {}))
            log.info("Created the dataset %s.%s", target.project, target.dataset)
        except ApiError as error:
            if error.status != 409:
                raise
        self._missing_datasets.discard((target.project, target.dataset))

    def patch(self, target: Target, state: TableState, changes: dict[str, object]) -> TableState:
        return self._api.call("PATCH", _path(target), TableState, body=changes, etag=state.etag)

    def delete(self, target: Target) -> None:
        try:
            self._api.call("DELETE", _path(target), object)
        except ApiError as error:
            if not error.not_found:
                raise

    def row_policies(self, target: Target) -> list[str]:
        """The names of those that we are allowed to see."""
        names: list[str] = []
        token = None
        while True:
            try:
                page = self._api.call("GET", _path(target, "rowAccessPolicies"), _Policies, pageToken=token)
            except ApiError as error:
                if error.reason != "accessDenied":
                    raise
                log.warning("Cannot see whether %s has row access policies, which a rebuild removes: %s", target, error)
                return names
            names += [policy.row_access_policy_reference.policy_id for policy in page.row_access_policies]
            if not (token := page.next_page_token):
                return names


def _path(target: Target, *rest: str) -> str:
    return path("projects", target.project, "datasets", target.dataset, "tables", target.name, *rest)
