"""The journal backends of the soak tests, and the faults that apply to each."""

import time

from . import faults
from .faults import Fault


class FileJournal:
    def __init__(self, shunt, disk):
        def fill_disk(shunt_process, _):
            with disk.exhaust_space():
                faults.wait_for_exit(shunt_process, 1)

        self.environment = {"SHUNT_JOURNAL": ""}
        self.delete_contents = shunt.delete_journal
        self.faults = [Fault("fill journal disk", 10 * disk.is_mounted, fill_disk)]


class RedisJournal:
    def __init__(self, redis, redis_proxy):
        def block_connections(_, rng):
            with redis_proxy.block_connections():
                time.sleep(faults.choose_outage_seconds(rng))

        self._redis = redis
        self.environment = {"SHUNT_JOURNAL": f"redis://127.0.0.1:{redis_proxy.port}"}
        self.faults = [
            *faults.build_process_faults("Redis", [redis], 12),
            Fault("block Redis connections", 10, block_connections),
            Fault("drop Redis response", 10, lambda *_: redis_proxy.drop_next_response()),
        ]

    def delete_contents(self):
        assert self._redis.run_command("FLUSHALL") == "OK"
