"""Concurrent clients that verify that query results stay constant."""

import itertools
import threading
import time
from collections.abc import Sequence

from lab.clickhouse import Node, QueryError


class ReadChecker:
    """A context manager that runs `queries` in a loop on `client_count` threads.

    Each result is compared with the result that the first node returned at construction.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        queries: Sequence[str],
        client_count: int = 1,
        interval_seconds: float = 0,
    ) -> None:
        self.match_count = 0
        self.mismatches: list[str] = []
        self.errors: list[str] = []
        self._expected_results = {query: nodes[0].query(query) for query in queries}
        self._stop_event = threading.Event()
        self._lock = threading.Lock()
        self._threads = [
            threading.Thread(target=self._run_queries, args=[nodes, client_index, interval_seconds])
            for client_index in range(client_count)
        ]

    def _run_queries(
        self, nodes: Sequence[Node], client_index: int, interval_seconds: float
    ) -> None:
        node_query_pairs = itertools.cycle(itertools.product(nodes, self._expected_results))
        for node, query in itertools.islice(node_query_pairs, client_index, None):
            if self._stop_event.is_set():
                return
            time.sleep(interval_seconds)
            try:
                # The large buffer_size keeps the result in memory, because ClickHouse 26.7 returns
                # an empty response if it fails to spill the result to disk.
                result = node.query(query, buffer_size=1 << 30)
            except QueryError as error:
                self.errors.append(str(error))
                continue
            with self._lock:
                if result == self._expected_results[query]:
                    self.match_count += 1
                else:
                    self.mismatches.append(
                        f"{query}: expected {self._expected_results[query]}, got {result}"
                    )

    def __enter__(self) -> "ReadChecker":
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()
        for thread in self._threads:
            thread.join()
