"""Helpers that run `shunt reindex` between a source and a destination cluster."""

import itertools
import json

COPY_LOGS_FLAGS = ("-i", "logs", "-d", "logs")
LOG_MAPPINGS = {
    "properties": {"n": {"type": "long"}, "at": {"type": "date"}, "text": {"type": "text"}}
}


def make_log_document(document_id, **fields):
    timestamp_ms = 1_700_000_000_000 + document_id * 3_600_000
    return {"_id": f"d{document_id}"}, json.dumps(
        {"n": document_id, "at": timestamp_ms, "text": "a b c", **fields}
    )


def fetch_documents(server, index):
    return sorted(
        (
            (hit["_id"], hit.get("_routing", ""), hit["_source"])
            for hit in server.scroll_documents(index)
        ),
        key=repr,
    )


def get_index_settings(server, index):
    response = server.request_json("GET", f"/{index}/_settings?flat_settings")
    return next(iter(response.values()))["settings"]


def list_indices(server):
    return sorted(server.request_json("GET", "/*/_settings?expand_wildcards=all"))


def is_bulk_request(request):
    """Returns whether `request` is a bulk write to an index other than shunt's state index."""
    return request.path.startswith("/_bulk") and b'".shunt-' not in request.body[:40]


def is_scroll_request(request):
    return request.method == "POST" and request.path.startswith("/_search/scroll")


def match_nth_request(ordinal, predicate):
    match_counter = itertools.count(1)
    return lambda request: predicate(request) and next(match_counter) == ordinal


class ClusterPair:
    def __init__(self, source, dest, shunt):
        self.source, self.dest, self.shunt = source, dest, shunt
        self.urls = {"--source": source.url, "--dest": dest.url}

    def set_clusters(self, source, dest):
        self.__init__(source, dest, self.shunt)

    def create_source_index(
        self,
        document_count,
        index="logs",
        shard_count=1,
        first_id=0,
        mappings=LOG_MAPPINGS,
        aliases=None,
        **index_settings,
    ):
        self.source.request_json(
            "PUT",
            f"/{index}",
            {
                "settings": {"number_of_shards": shard_count, **index_settings},
                "mappings": mappings,
                "aliases": aliases or {},
            },
        )
        self.source.load_documents(
            index, map(make_log_document, range(first_id, first_id + document_count))
        )

    def write_file(self, content, file_name="script.js"):
        (self.shunt.directory / file_name).write_text(content)
        return self.shunt.directory / file_name

    def write_mutator(self, body, mutator_type="data"):
        """Writes a mutator script and returns the flags that load it.

        `body` starts on line 2 of the script and receives the object to mutate as `doc`.
        """
        return "--mutators", self.write_file(
            f"module.exports = {{type: '{mutator_type}', predicate: () => true,"
            f" mutate(doc, args) {{\n"
            f"{body}\nreturn doc; }}}};",
            f"{mutator_type}.js",
        )

    def plan_reindex(self, *flags, expected_exit_code=0, **environment):
        return self.shunt(
            "reindex",
            *itertools.chain(*self.urls.items()),
            *flags,
            expected_exit_code=expected_exit_code,
            **environment,
        )

    def start_reindex(self, *flags, **environment):
        return self.shunt.start(
            "reindex",
            *itertools.chain(*self.urls.items()),
            *flags,
            "--execute",
            "--json",
            **environment,
        )

    def run_reindex(self, *flags, expected_exit_code=0, **environment):
        return self.start_reindex(*flags, **environment).assert_exit_code(expected_exit_code)

    def kill_after_request(self, proxy, predicate, *flags):
        """Starts a job and sends it SIGKILL once a request matching `predicate` is applied."""
        triggered = proxy.add_failpoint(
            predicate, lambda request: request.forward() and shunt_process.kill()
        )
        shunt_process = self.start_reindex(*flags)
        assert triggered.wait(60), shunt_process.stderr

    def assert_rejected(self, *flags, **environment):
        """Asserts exit code 2 and no new destination index; returns the error message."""
        original_indices = list_indices(self.dest)
        error = self.run_reindex(*flags, expected_exit_code=2, **environment).json["error"]
        assert list_indices(self.dest) == original_indices
        return error

    def read_rejects(self, shunt_process):
        with open(shunt_process.json["rejects_file"]) as file:
            return [json.loads(line) for line in file]

    def assert_copied(self, index="logs", target=None):
        """Asserts that `target` (default: `index`) has the documents of the source `index`.

        The documents must be searchable without a refresh, and no job state may remain.
        """
        expected_documents = fetch_documents(self.source, index)
        assert (
            expected_documents and fetch_documents(self.dest, target or index) == expected_documents
        )
        self.assert_no_leftover_state()

    def assert_no_leftover_state(self):
        for name in list_indices(self.dest):
            assert not name.startswith(".shunt")
            assert get_index_settings(self.dest, name).get("index.refresh_interval") != "-1"
