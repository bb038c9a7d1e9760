"""The MySQL commands' benchmark table: two indexes, and text, date and decimal columns."""

from lab.mysql import Client

TABLE_DEFINITION = (
    "(tenant INT NOT NULL, number INT NOT NULL, opened DATETIME(3) NOT NULL,"
    " state ENUM('open', 'closed') NOT NULL, fee DECIMAL(9, 2), title VARCHAR(200),"
    " PRIMARY KEY (tenant, number), KEY (opened))"
)
TENANT_COUNT = 100


def create_table(
    client: Client, row_count: int, predicate: str = "TRUE", table_options: str = ""
) -> None:
    """Recreates `tickets`, generates `row_count` rows and inserts those that match `predicate`.

    Every fourth row has state = 'closed'.
    """
    rows_per_tenant = row_count // TENANT_COUNT
    client(
        "DROP TABLE IF EXISTS tickets",
        f"CREATE TABLE tickets {TABLE_DEFINITION} {table_options}",
        "SET sql_log_bin = 0, unique_checks = 0, foreign_key_checks = 0",
        f"INSERT INTO tickets SELECT * FROM (SELECT seq DIV {rows_per_tenant} AS tenant,"
        f" seq % {rows_per_tenant} AS n,"
        f" '2025-01-01' + INTERVAL seq % {rows_per_tenant} * 61 + seq DIV {rows_per_tenant} SECOND,"
        " IF(seq % 4, 'open', 'closed'), NULLIF(seq % 997, 0) / 7,"
        f" CONCAT('Größe ', REPEAT(MD5(seq), seq % 3)) FROM seq_0_to_{row_count - 1}) all_rows"
        f" WHERE {predicate}",
        "SET sql_log_bin = 1, unique_checks = 1, foreign_key_checks = 1",
        "ANALYZE TABLE tickets",
    )


def count_rows(client: Client, table: str = "tickets", predicate: str = "TRUE") -> int:
    return int(client.query_scalar(f"SELECT COUNT(*) FROM {table} WHERE {predicate}"))
