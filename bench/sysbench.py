"""The sysbench table and the helper functions that the MariaDB benchmarks share."""

import re

from lab.shards import run_sysbench

SERVER_OPTIONS = ["--innodb-buffer-pool-size=1G", "--innodb-log-file-size=512M"]
SBTEST_DDL = (
    "CREATE TABLE sbtest1 (id INT PRIMARY KEY, k INT NOT NULL, c CHAR(120) NOT NULL,"
    " pad CHAR(60) NOT NULL, KEY (k))"
)


def build_sbtest_insert(first_id: int, last_id: int, total_row_count: int) -> str:
    """Returns an INSERT of the rows `first_id` to `last_id`, with k below `total_row_count`."""
    return (
        f"INSERT INTO sbtest1 SELECT seq, seq * 7919 % {total_row_count},"
        f" RPAD(MD5(seq), 119, '-'), MD5(-seq) FROM seq_{first_id}_to_{last_id}"
    )


def measure_transaction_rate(port: int, script: str, *options: str) -> float:
    """Runs `script` on the database `bench` for 2 s, and returns the transactions per second."""
    report = run_sysbench(port, "bench", script, *options, "--time=2", "run")
    return float(re.findall(r"transactions: +\d+ +\(([\d.]+)", report)[0])
