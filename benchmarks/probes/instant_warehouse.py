"""A server that answers BigQuery's calls at once, and runs no SQL. It prints its URL.

It remembers only which tables and jobs there are. Every table has the columns of the generated models.
"""

import json
import re
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import unquote, urlsplit

Resource = dict[str, Any]
_COLUMNS = {"id": "INTEGER", "day": "DATE", "amount": "INTEGER", "band": "INTEGER"}
_CREATE = re.compile(r"create (?:or replace )?(table|view) ([\w.-]+)", re.IGNORECASE)
# What a check that passes returns, by a word in its SQL: dbt's, and ours.
_PASSED = {
    "should_warn": {
        "failures": ("INTEGER", "0"),
        "should_warn": ("BOOLEAN", "false"),
        "should_error": ("BOOLEAN", "false"),
    },
    "failing_rows": {"failing_rows": ("INTEGER", "0")},
}
tables: dict[str, Resource] = {}
jobs: dict[str, Resource] = {}


def _schema(types: dict[str, str]) -> Resource:
    return {"fields": [{"name": name, "type": kind} for name, kind in types.items()]}


def _now() -> str:
    return str(int(time.time() * 1000))


def _insert_job(project: str, body: Resource) -> Resource:
    reference = {"jobId": f"job_{len(jobs)}", "projectId": project} | body.get("jobReference", {}) | {"location": "US"}
    sql = body["configuration"]["query"]["query"].replace("`", "")
    statistics = {
        "creationTime": _now(),
        "startTime": _now(),
        "query": {"schema": _schema(_COLUMNS), "totalBytesProcessed": "0"},
    }
    if not body["configuration"].get("dryRun") and (made := _CREATE.search(sql)):
        labels = dict(re.findall(r'\("(sqlx_\w+)", "([\w-]*)"\)', sql))
        _save(made[2], {"type": made[1].upper(), "schema": _schema(_COLUMNS), "numRows": "50", "labels": labels})
    job = body | {
        "jobReference": reference,
        "status": {"state": "DONE"},
        "statistics": statistics | {"endTime": _now()},
    }
    return jobs.setdefault(reference["jobId"], job)


def _save(name: str, resource: Resource) -> Resource:
    reference = dict(zip(("projectId", "datasetId", "tableId"), name.split("."), strict=True))
    tables[name] = (
        {"creationTime": _now(), "location": "US", "type": "TABLE"} | resource | {"tableReference": reference}
    )
    return tables[name]


def _results(job: Resource) -> Resource:
    row = next((row for word, row in _PASSED.items() if word in job["configuration"]["query"]["query"]), {})
    rows = [{"f": [{"v": value} for _, value in row.values()]}] if row else []
    schema = _schema({name: kind for name, (kind, _) in row.items()})
    return {
        "jobReference": job["jobReference"],
        "jobComplete": True,
        "schema": schema,
        "rows": rows,
        "totalRows": str(len(rows)),
    }


def _answer(method: str, path: list[str], body: Resource) -> Resource | None:
    match method, path:
        case "POST", [project, "jobs"]:
            return _insert_job(project, body)
        case "GET", [_, "jobs", job_id]:
            return jobs.get(job_id)
        case "GET", [_, "queries", job_id]:
            return _results(jobs[job_id])
        case "GET", [project, "datasets", dataset]:
            return {"location": "US", "datasetReference": {"projectId": project, "datasetId": dataset}}
        case "GET", [project, "datasets", dataset, "tables"]:
            listed = [table for name, table in list(tables.items()) if name.startswith(f"{project}.{dataset}.")]
            return {"tables": [{key: table[key] for key in ("tableReference", "type")} for table in listed]}
        case "POST", [project, "datasets", dataset, "tables"]:
            return _save(f"{project}.{dataset}.{body['tableReference']['tableId']}", body)
        case _, [project, "datasets", dataset, "tables", table]:
            found = tables.get(f"{project}.{dataset}.{table}")
            return found and _save(f"{project}.{dataset}.{table}", found | body)
    return {}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _serve(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        found = _answer(self.command, unquote(urlsplit(self.path).path).partition("/projects/")[2].split("/"), body)
        missing = {"error": {"code": 404, "errors": [{"reason": "notFound", "message": "Not found: Table"}]}}
        content = json.dumps(missing if found is None else found).encode()
        self.send_response(404 if found is None else 200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PATCH = _serve

    def log_message(self, *_: object) -> None:
        pass


ThreadingHTTPServer.request_queue_size = 128
server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
print(f"http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
