"""Chunked and single-statement execution agree for random schemas, keys and statements."""

import random

import pytest

pytestmark = pytest.mark.xdist_group("mysql")


def generate_string_literal(rng):
    characters = rng.choices(
        ["a", "A", "b", "é", "E", "ß", " ", "''", "\\\\", "%", "1"], k=rng.randint(0, 4)
    )
    return "'" + "".join(characters) + "'"


def generate_datetime_literal(rng):
    return (
        f"'2024-0{rng.randint(1, 3)}-1{rng.randint(0, 9)}"
        f" 0{rng.randint(0, 9)}:00:00.{rng.randint(0, 2)}'"
    )


VALUE_GENERATORS = {
    "TINYINT": lambda rng: rng.randint(-128, 127),
    "INT": lambda rng: rng.randint(1, 300),
    "BIGINT": lambda rng: rng.choice([-(2**63), 0, 2**63 - 99]) + rng.randint(0, 98),
    "BIGINT UNSIGNED": lambda rng: 2**64 - 1 - rng.getrandbits(rng.choice([3, 63])),
    "DECIMAL(30, 10)": lambda rng: f"{rng.randint(-3, 3)}.{rng.getrandbits(5):010}",
    "DOUBLE": lambda rng: repr(rng.uniform(-1, 1) * 10 ** rng.randint(-30, 30)),
    "BIT(10)": lambda rng: rng.getrandbits(10),
    "ENUM('z', '3', 'a', '1')": lambda rng: rng.randint(1, 4),
    "VARCHAR(8) COLLATE utf8mb4_unicode_ci": generate_string_literal,
    "VARCHAR(8) COLLATE utf8mb4_bin": generate_string_literal,
    "CHAR(8) COLLATE latin1_german2_ci": generate_string_literal,
    "VARBINARY(4)": lambda rng: f"X'{rng.randbytes(rng.randint(0, 3)).hex()}'",
    "DATE": lambda rng: generate_datetime_literal(rng)[:11] + "'",
    "DATETIME(3)": generate_datetime_literal,
    "TIMESTAMP(1)": generate_datetime_literal,
}


def generate_condition(rng, key_columns, depth=0):
    if depth < 2 and rng.random() < 0.6:
        left_operand, right_operand = (
            generate_condition(rng, key_columns, depth + 1) for _ in range(2)
        )
        return rng.choice(
            [
                f"{left_operand} OR {right_operand}",
                f"{left_operand} AND {right_operand}",
                f"NOT ({left_operand}) AND {right_operand}",
                f"({left_operand}) XOR /* OR */ {right_operand}",
            ]
        )
    name, column_type = rng.choice(list(key_columns.items()))
    generate_value = VALUE_GENERATORS[column_type]
    return rng.choice(
        [
            f"{name} {rng.choice(['<', '<=', '>', '>=', '<>'])} {generate_value(rng)}",
            f"{name} BETWEEN {generate_value(rng)} AND {generate_value(rng)}",
            f"{name} IS NOT NULL",
            f"v % {rng.randint(2, 5)} = 0",
            "note <> 'x WHERE y'",
            "v IN (SELECT w FROM other)",
        ]
    )


def generate_test_case(rng):
    key_columns = {f"k{i}": rng.choice(list(VALUE_GENERATORS)) for i in range(rng.randint(1, 3))}
    index_type = rng.choice(["PRIMARY KEY", "PRIMARY KEY", "UNIQUE KEY", "KEY"])
    is_nullable = index_type != "PRIMARY KEY" and rng.random() < 0.7
    columns = ", ".join(
        f"{name} {column_type} {'NULL' if is_nullable else 'NOT NULL'}"
        for name, column_type in key_columns.items()
    )
    rows = ", ".join(
        "("
        + ", ".join(
            "NULL"
            if is_nullable and rng.random() < 0.2
            else str(VALUE_GENERATORS[column_type](rng))
            for column_type in key_columns.values()
        )
        + f", {rng.randint(0, 30)}, {generate_string_literal(rng)})"
        for _ in range(rng.choice([1, 30, 150]))
    )
    setup_templates = [
        f"CREATE TABLE {{t}} ({columns}, v INT, note VARCHAR(40), {index_type}"
        f" ({', '.join(key_columns)}))",
        f"INSERT IGNORE INTO {{t}} VALUES {rows}",
        f"CREATE TABLE {{t}}_out ({columns}, v INT, note VARCHAR(40))",
    ]
    where_clause = rng.choice(["", *[" WHERE " + generate_condition(rng, key_columns)] * 5])
    statement = (
        rng.choice(
            [
                "DELETE FROM {t}",
                "UPDATE {t} SET note = CONCAT(note, v), v = v * 2 + 1",
                "UPDATE {t} x JOIN other ON w = x.v % 7 SET x.v = x.v + w + 1",
                "INSERT INTO {t}_out SELECT * FROM {t}",
            ]
        )
        + where_clause
    )
    flags = ["--chunk-size", rng.choice([1, 3, 10, 40]), "--workers", rng.randint(1, 6)]
    if key_columns["k0"].startswith(("DATE", "TIMESTAMP")) and rng.random() < 0.7:
        flags += ["--by", "time", "--interval", rng.choice(["1", "5h", "900h"])]
    elif index_type == "PRIMARY KEY" and len(key_columns) == 1 and "INT" in key_columns["k0"]:
        flags += ["--by", rng.choice(["id", "key"])]
    return setup_templates, statement, flags


@pytest.mark.parametrize(
    "seeds",
    [
        range(40),
        *[
            pytest.param(range(first_seed, first_seed + 100), marks=pytest.mark.thorough)
            for first_seed in (100, 200, 300)
        ],
    ],
)
def test_chunked_result_matches_single_statement_for_random_cases(any_db, seeds):
    any_db.execute_sql(
        "CREATE TABLE other (w INT PRIMARY KEY)", "INSERT INTO other VALUES (0), (2), (3), (11)"
    )
    chunk_count = 0
    for seed in seeds:
        setup_templates, statement, flags = generate_test_case(random.Random(seed))
        table, reference_table = f"t{seed}", f"twin{seed}"
        any_db.execute_sql(
            *[
                template.format(t=name)
                for name in (table, reference_table)
                for template in setup_templates
            ],
            statement.format(t=reference_table),
        )
        chunk_count += any_db.run_dml(statement.format(t=table), "--json", *flags).json["chunks"]
        for suffix in "", "_out":
            assert any_db.fetch_rows(table + suffix) == any_db.fetch_rows(
                reference_table + suffix
            ), (seed, statement, flags)
    assert chunk_count > 5 * len(seeds)
