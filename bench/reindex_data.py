"""Generates deterministic pseudorandom documents for the reindex benchmarks."""

import base64
import json
import random
import time
from collections.abc import Iterator

KEYWORD_MAPPING = {"type": "keyword"}
MAPPINGS = {
    "properties": {
        "@timestamp": {"type": "date"},
        "host": KEYWORD_MAPPING,
        "level": KEYWORD_MAPPING,
        "path": KEYWORD_MAPPING,
        "client": {"type": "ip"},
        "status": {"type": "short"},
        "bytes": {"type": "long"},
        "seconds": {"type": "float"},
        "message": {"type": "text"},
        "day": KEYWORD_MAPPING,
    }
}


def generate_log_documents(
    document_count: int, words_per_document: int, seed: int = 1
) -> Iterator[tuple[dict[str, str], str]]:
    """Yields (bulk metadata, JSON source) pairs of web server log entries with random IDs.

    The `message` field of each document has `words_per_document` words.
    """
    rng = random.Random(seed)
    vocabulary = [
        "".join(rng.choices("etaoinshrdlucmfw", k=rng.randint(3, 9)))
        for _ in range(min(5000, document_count * words_per_document))
    ]
    for document_index in range(document_count):
        timestamp = time.gmtime(1_767_225_600 + document_index * 7)
        yield {"_id": base64.urlsafe_b64encode(rng.randbytes(15)).decode()}, json.dumps(
            {
                "@timestamp": time.strftime("%Y-%m-%dT%H:%M:%SZ", timestamp),
                "host": f"web-{rng.randrange(40)}",
                "level": rng.choice(["info", "info", "info", "warn", "error"]),
                "path": f"/{rng.choice(vocabulary)}/{rng.randrange(100)}",
                "client": f"10.{rng.randrange(8)}.{rng.randrange(256)}.{rng.randrange(256)}",
                "status": rng.choice([200, 200, 200, 301, 404, 500]),
                "bytes": rng.randrange(100_000),
                "seconds": round(rng.random(), 3),
                "message": " ".join(rng.choices(vocabulary, k=words_per_document)),
            },
            separators=(",", ":"),
        )
