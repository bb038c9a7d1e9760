"""Fakes of TiDB and PD, which have no packages. They are based on upstream docs and source code."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl

from lab.mysql_proxy import MySqlProxy, Statement

# A column definition for CREATE TABLE that emulates TiDB's hidden _tidb_rowid column.
ROW_ID_COLUMN = (
    "_tidb_rowid BIGINT NOT NULL AUTO_INCREMENT INVISIBLE, KEY _tidb_rowid (_tidb_rowid)"
)

REWRITE_RULES = [
    (r"^SELECT tidb_version\(\)", "SELECT 'fake'"),
    (
        r"TIDB_PK_TYPE FROM information_schema.TABLES WHERE (.*)",
        r"(SELECT IF(COUNT(*), 'NONCLUSTERED', 'CLUSTERED') FROM information_schema.COLUMNS"
        r" WHERE \1 AND COLUMN_NAME = '_tidb_rowid') FROM information_schema.TABLES WHERE \1",
    ),
    (r" ORDER BY ORDINAL_POSITION", r" AND COLUMN_NAME <> '_tidb_rowid'\g<0>"),
    (r"^SHOW INDEX .*", r"\g<0> WHERE Key_name <> '_tidb_rowid'"),
    (r"USE INDEX \(\)", "FORCE INDEX (_tidb_rowid)"),
    (
        r"^SET SESSION (tidb_txn_mode|tidb_opt_write_row_id|allow_auto_random_explicit_insert) ",
        r"SET @\1 ",
    ),
    (r"^SET SESSION tidb_snapshot ", "SET system_versioning_asof "),
    (r"CLUSTER_PROCESSLIST", "PROCESSLIST"),
]


class FakeTiDb(MySqlProxy):
    """A proxy that rewrites TiDB statements for MariaDB. System versioning emulates snapshots."""

    def __init__(self, upstream_port: int) -> None:
        super().__init__(upstream_port)
        self.safe_point = "20000101-00:00:00 +0000"
        self.gc_max_wait_time = 86400
        self._session_states: list[dict[str, str]] = []
        self.handlers.append(self._rewrite_statement)

    def is_blocking_gc(self) -> bool:
        return any("snapshot" in session_state for session_state in self._session_states)

    def _rewrite_statement(self, statement: Statement) -> None:
        sql = statement.sql
        if "tidb_snapshot" in sql:
            statement.session_state["snapshot"] = sql
            self._session_states.append(statement.session_state)
        elif "snapshot" in statement.session_state and not sql.startswith(
            ("SELECT", "SHOW", "EXPLAIN")
        ):
            statement.error_code = 1105  # TiDB rejects writes while tidb_snapshot is set.
        elif "tikv_gc_safe_point" in sql:
            sql = f"SELECT '{self.safe_point}'"
        elif sql.startswith("SET GLOBAL tidb_gc_max_wait_time"):
            self.gc_max_wait_time, sql = int(sql.split()[-1]), "DO 0"
        sql = sql.replace("@@GLOBAL.tidb_gc_max_wait_time", str(self.gc_max_wait_time))
        for pattern, replacement in REWRITE_RULES:
            sql = re.sub(pattern, replacement, sql)
        statement.sql = sql


def build_store(
    store_id: int,
    address: str,
    region_count: int,
    state: str = "Up",
    available_space: str = "750GiB",
    **labels: str,
) -> Any:
    metadata: dict[str, Any] = {
        "id": store_id,
        "address": address,
        "state_name": state,
        "version": "8.5.0",
    }
    if labels:
        metadata["labels"] = [{"key": key, "value": value} for key, value in labels.items()]
    return {
        "store": metadata,
        "status": {
            "capacity": "1000GiB" if region_count else "0B",
            "available": available_space,
            "leader_weight": 1,
            "region_weight": 2.5,
            "leader_count": region_count // 3,
            "region_count": region_count,
            "start_ts": "2026-01-01T08:00:00+08:00",
        },
    }


def build_region(
    region_id: int,
    store_ids: tuple[int, ...] = (1, 2, 3),
    size_mib: int = 96,
    is_last: bool = False,
    **extra_fields: Any,
) -> Any:
    peers = [
        {"id": region_id * 10 + store_id, "store_id": store_id, "role_name": "Voter"}
        for store_id in store_ids
    ]
    return {
        "id": region_id,
        "start_key": f"2600{region_id - 1:08X}" if region_id > 1 else "",
        "end_key": "" if is_last else f"2600{region_id:08X}",
        "peers": peers,
        "leader": peers[0],
        "approximate_size": size_mib,
        "approximate_keys": 1000 * size_mib,
        **extra_fields,
    }


class FakePd(ThreadingHTTPServer):
    """Serves `config`, `stores` and `regions` through PD's HTTP API. `regions` is sorted by key."""

    def __init__(self, config: Any, stores: list[Any], regions: list[Any]) -> None:
        self.config, self.stores, self.regions = config, stores, regions
        build_response = self._build_response

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                path, _, query = self.path.partition("?")
                response_body = build_response(
                    path.removeprefix("/pd/api/v1"), parse_qsl(query, encoding="latin-1")
                )
                self.send_response(404 if response_body is None else 200)
                self.end_headers()
                self.wfile.write(json.dumps(response_body or "not found").encode())

            def log_message(self, *_: Any) -> None:
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def _build_response(self, path: str, query_parameters: list[tuple[str, str]]) -> Any:
        resource_id = path.rpartition("/")[2]
        limit = min(int(dict(query_parameters).get("limit", 16)), 10240)
        if path == "/config":
            return self.config
        if path == "/stores":
            stores = [
                store
                for store in self.stores
                if store["store"]["state_name"] != "Tombstone" or ("state", "2") in query_parameters
            ]
            return {"count": len(stores), "stores": stores}
        if path.startswith("/region/id/"):
            return next(
                (region for region in self.regions if region["id"] == int(resource_id)), None
            )
        if path == "/regions/size":
            regions = sorted(self.regions, key=lambda region: -int(region["approximate_size"]))[
                :limit
            ]
        elif path == "/regions/key":
            start_key = dict(query_parameters).get("key", "").encode("latin-1").hex().upper()
            regions = [
                region
                for region in self.regions
                if region["end_key"] > start_key or not region["end_key"]
            ][:limit]
        elif path.startswith("/regions/store/"):
            regions = [
                region
                for region in self.regions
                if any(peer["store_id"] == int(resource_id) for peer in region["peers"])
            ]
        else:
            return None
        return {"count": len(regions), "regions": regions}
