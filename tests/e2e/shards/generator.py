"""Generates seeded random SQL with deterministic results, over edge cases of result merging."""

import itertools
import random
import re
from dataclasses import dataclass

NAMESPACES = """\
namespaces:
  - namespace: people
    index: k
    default_shard: 0
    keys: &by_k
      - {shard_id: 1, values: [[-5, 3], [10, 19], 31, [15, 22]]}
      - {shard_id: 2, values: [4, 5, [23, 29], [40, 1000]]}
  - {namespace: orders, index: k, default_shard: 0, keys: *by_k}
  - namespace: visits
    index: city
    default_shard: 1
    keys:
      - {shard_id: 0, values: [Moscow, Zürich, "7"]}
      - {shard_id: 2, values: [London, "O'Hare", ""]}
shared: [kinds]
"""


def quote_literals(*strings):
    return ["'" + string.replace("'", "''") + "'" for string in strings]


TEXT_LITERALS = quote_literals(
    "a",
    "A",
    "á",
    "a ",
    "a\t",
    "ab",
    "Ab",
    "aB",
    "b",
    "B",
    "",
    " a",
    "é",
    "e",
    "z",
    "ö",
    "o",
    "10",
    "9",
    "o'k",
)
CITY_LITERALS = quote_literals(
    "Moscow",
    "moscow",
    "MOSCOW ",
    "Zürich",
    "zurich",
    "London",
    "LONDON",
    "Paris",
    "paris",
    "7",
    "O'Hare",
    "o'hare",
    "",
    "Oslo",
    "Łódź",
)
KEY_LITERALS = [str(k) for k in range(-8, 45)]

# Maps each column name to its SQL type, type category and non-NULL literals. The DOUBLE literals
# are exactly representable, so their sums have no rounding error.
COLUMNS = {
    "k": ("INT", "number", KEY_LITERALS),
    "n": ("SMALLINT", "number", ["-3", "0", "1", "2", "9", "10", "100"]),
    "big": (
        "BIGINT UNSIGNED",
        "other",
        ["0", "7", "9223372036854775808", "18446744073709551615", "18446744073709551614"],
    ),
    "price": (
        "DECIMAL(24, 4)",
        "number",
        ["-10.5", "-0.0001", "0", "0.1", "0.3333", "9.99", "10", "12345678901234567.8901", "-9.5"],
    ),
    "x": ("DOUBLE", "float", ["-2.5", "0", "0.25", "1024", "-0.125", "3", "100.5"]),
    "f": ("FLOAT", "other", ["1.0000001", "1.0000002", "1", "-0.1", "3e20", "0.1"]),
    "fixed": ("DOUBLE(7, 2)", "float", ["1.25", "-3.50", "0", "10.75"]),
    "ci": ("VARCHAR(8) COLLATE utf8mb4_general_ci", "text", TEXT_LITERALS + quote_literals("😀")),
    "uni": (
        "VARCHAR(8) COLLATE utf8mb4_unicode_ci",
        "text",
        TEXT_LITERALS + quote_literals("ß", "ss"),
    ),
    "cs": ("VARCHAR(8) COLLATE {accents}", "text", TEXT_LITERALS),
    "nopad": ("VARCHAR(8) COLLATE {no_pad}", "text", TEXT_LITERALS),
    "bin": ("CHAR(8) COLLATE utf8mb4_bin", "text", TEXT_LITERALS + quote_literals("😀")),
    "lat": ("VARCHAR(8) CHARACTER SET latin1", "text", TEXT_LITERALS),
    "essay": ("TEXT", "text", TEXT_LITERALS),
    "raw": ("VARBINARY(8)", "other", ["X'00'", "X''", "X'FF'", "X'6100'", "X'61'", "X'27FB5C'"]),
    "day": (
        "DATE",
        "date",
        quote_literals("1999-12-31", "2000-01-01", "2024-02-29", "1000-01-01", "2024-10-27"),
    ),
    "at": (
        "DATETIME(3)",
        "date",
        quote_literals(
            "2024-02-29 23:59:59.999",
            "2024-02-29 23:59:59",
            "2024-03-01 00:00:00.001",
            "1970-01-01 00:00:00",
        ),
    ),
    # These literals are inserted in UTC. In Europe/Berlin the first three fall in the hour that
    # repeats when daylight saving time ends.
    "stamp": (
        "TIMESTAMP(1) NULL",
        "other",
        quote_literals(
            "2024-10-27 00:45:00",
            "2024-10-27 01:15:00.5",
            "2024-10-27 00:10:00",
            "2001-01-01 00:00:00",
        ),
    ),
    "span": (
        "TIME(2)",
        "other",
        quote_literals(
            "-100:00:00", "-00:00:00.5", "00:00:00", "09:00:00", "100:00:00.25", "23:59:59"
        ),
    ),
    "tier": (
        "ENUM('silver', 'gold', 'bronze')",
        "other",
        quote_literals("silver", "gold", "bronze"),
    ),
    "tags": ("SET('y', 'x')", "other", quote_literals("", "x", "y", "y,x")),
    "bits": ("BIT(10)", "other", ["0", "1", "255", "700"]),
    "yr": ("YEAR", "other", ["1999", "2024", "1901"]),
}
TABLE_COLUMNS = {
    "people": list(COLUMNS),
    "orders": ["k", "n", "price", "ci", "day", "x"],
    "visits": ["n", "price", "ci", "at"],
}


def build_table_ddl(is_mariadb):
    collations = {
        "accents": "utf8mb4_uca1400_as_cs" if is_mariadb else "utf8mb4_0900_as_cs",
        "no_pad": "utf8mb4_unicode_nopad_ci" if is_mariadb else "utf8mb4_0900_ai_ci",
    }
    # Column k has no index: an index lookup in MariaDB 10.11 matches k = 31 for `k = 30.5`.
    extra_definitions = {"visits": ", city VARCHAR(12) COLLATE utf8mb4_general_ci, KEY (city)"}
    return [
        f"CREATE TABLE {table} (id INT PRIMARY KEY"
        + "".join(
            f", {column_name} {COLUMNS[column_name][0].format(**collations)}"
            for column_name in column_names
        )
        + extra_definitions.get(table, "")
        + ")"
        for table, column_names in TABLE_COLUMNS.items()
    ] + ["CREATE TABLE kinds (n SMALLINT PRIMARY KEY, label VARCHAR(8))"]


@dataclass
class Statement:
    marked_sql: str  # SQL in which ‹ and › enclose each literal that can be a bound parameter.
    is_ordered: bool = False
    # Indexes of the result columns in which the server may return any of several strings that
    # compare equal under the column's collation.
    collated_columns: tuple = ()

    @property
    def sql(self):
        return re.sub("[‹›]", "", self.marked_sql)

    def to_prepared(self):
        values = [
            literal[1:-1].replace("''", "'") if literal[0] == "'" else int(literal)
            for literal in re.findall("‹(.*?)›", self.marked_sql)
        ]
        return {"sql": re.sub("‹.*?›", "?", self.marked_sql), "values": values}


class StatementGenerator:
    def __init__(self, seed):
        self._rng = random.Random(seed)
        self._row_ids = itertools.count(1)

    def choose(self, *choices):
        return self._rng.choice(choices)

    def generate_bool(self, probability):
        return self._rng.random() < probability

    def generate_list(self, generate_item, max_count):
        return [generate_item() for _ in range(self._rng.randint(1, max_count))]

    def generate_setup_sql(self):
        yield "INSERT INTO kinds VALUES (0, 'none'), (1, 'one'), (2, 'two'), (10, 'Ten'), (5, NULL)"
        yield "SET time_zone = '+00:00'"
        for table, row_count in ("people", 90), ("orders", 90), ("visits", 60):
            for _ in range(row_count):
                yield self.generate_insert(table).sql

    def generate_statement(self):
        generators = (
            [self.generate_select] * 6
            + [self.generate_grouped_select] * 6
            + [self.generate_aggregate_select] * 3
            + [self.generate_distinct_select] * 2
        )
        return self.choose(*generators, self.generate_write, self.generate_write)()

    # SQL fragments. `self._columns` maps each column reference in scope to a key of COLUMNS.

    def mark_parameter(self, literal):
        is_bindable = re.fullmatch(r"'.*'|-?\d{1,9}", literal, re.DOTALL)
        return f"‹{literal}›" if is_bindable and self.generate_bool(0.7) else literal

    def choose_column(self, *categories):
        candidates = [
            column_name
            for column_name, base_column in self._columns.items()
            if not categories or COLUMNS[base_column][1] in categories
        ]
        return self.choose(*candidates)

    def generate_key_value(self):
        if self._shard_key.endswith("city"):
            return self.mark_parameter(
                self.choose(*CITY_LITERALS, "NULL", "_utf8mb4'moscow'", "'Mos' 'cow'")
            )
        key = self.choose(*KEY_LITERALS)
        return self.mark_parameter(
            self.choose(
                key,
                key,
                key,
                f"'{key}'",
                f"{key}.0",
                f"{key}.5",
                f"{key}e0",
                f"'{key}x'",
                f"({key})",
                f"{key} + 1",
                "NULL",
            )
        )

    def generate_key_predicate(self):
        key, generate_value = self._shard_key, self.generate_key_value
        operator = self.choose("<", "<=", ">", ">=", "<>", "<=>")
        return self.choose(
            lambda: f"{key} = {generate_value()}",
            lambda: f"{generate_value()} = {key}",
            lambda: f"{key} IN ("
            + ", ".join([generate_value(), *self.generate_list(generate_value, 3)])
            + ")",
            lambda: f"{key} NOT IN ({generate_value()}, {generate_value()})",
            lambda: f"{key} BETWEEN {generate_value()} AND {generate_value()}",
            lambda: f"{key} {operator} {generate_value()}",
            lambda: f"{generate_value()} {operator} {key}",
            lambda: f"{key} > {generate_value()} AND {key} <= {generate_value()}",
            lambda: f"{key} IS {self.choose('', 'NOT ')}NULL",
        )()

    def generate_condition(self, depth=0):
        if depth < 2 and self.generate_bool(0.35):
            operands = [self.generate_condition(depth + 1), self.generate_condition(depth + 1)]
            return self.choose(
                "({} AND {})", "({} OR {})", "({} OR {})", "NOT ({} AND {})", "({} XOR {})"
            ).format(*operands)
        if self.generate_bool(0.6):
            return self.generate_key_predicate()
        column_name = self.choose_column("number", "text", "date")
        literal = self.choose(
            *(
                candidate
                for candidate in COLUMNS[self._columns[column_name]][2]
                if candidate != "'😀'"
            )
        )
        return f"{column_name} {self.choose('=', '<', '>=', '<>')} {self.mark_parameter(literal)}"

    def generate_from_where(self):
        def qualify_columns(prefix, table):
            return {f"{prefix}{column_name}": column_name for column_name in TABLE_COLUMNS[table]}

        omit_condition = self.generate_bool(0.4)
        if self.generate_bool(0.7):
            table = self.choose("people", "people", "people", "orders", "visits")
            self._columns, self._id_columns = qualify_columns("", table), ["id"]
            self._shard_key = "city" if table == "visits" else "k"
            table_reference = table
            subquery_predicates = (
                []
                if table == "visits" or self.generate_bool(0.8)
                else [
                    self.choose(
                        f"EXISTS (SELECT 1 FROM orders s WHERE s.k = {table}.k AND s.n > 1)",
                        f"NOT EXISTS (SELECT 1 FROM people s WHERE {table}.k = s.k AND s.n < 2)",
                        "k IN (SELECT k FROM orders s WHERE s.price > 0)",
                        "n IN (SELECT n FROM kinds WHERE label > 'o')",
                    )
                ]
            )
        else:
            self._columns = qualify_columns("p.", "people") | qualify_columns("o.", "orders")
            self._id_columns = ["p.id", "o.id"]
            self._shard_key = self.choose("p.k", "o.k")
            subquery_predicates = []
            join_condition_suffix = (
                "" if self.generate_bool(0.6) else " AND " + self.generate_condition(1)
            )
            table_reference = self.choose(
                f"people p JOIN orders o ON p.k = o.k{join_condition_suffix}",
                f"people p LEFT JOIN orders o ON o.k = p.k{join_condition_suffix}",
                f"people p RIGHT JOIN orders o ON p.k = o.k{join_condition_suffix}",
                "people p JOIN orders o USING (k)",
                "orders o LEFT JOIN people p USING (k)",
                "kinds d JOIN people p ON d.n = p.n LEFT JOIN orders o ON o.k = p.k",
                "people p JOIN orders o ON p.k = o.k LEFT JOIN kinds d ON d.n = o.n",
            )
        predicates = ([] if omit_condition else [self.generate_condition()]) + subquery_predicates
        return f" FROM {table_reference}" + (
            " WHERE " + " AND ".join(predicates) if predicates else ""
        )

    def generate_expression(self):
        """Returns a random SQL expression and whether its type is a string."""
        if self.generate_bool(0.7):
            column_name = self.choose_column()
            return column_name, COLUMNS[self._columns[column_name]][1] == "text"
        number_column = self.choose_column("number")
        text_column = self.choose_column("text")
        date_column = self.choose_column("date")
        return self.choose(
            (f"{number_column} % 3", False),
            (f"-{number_column}", False),
            (f"{number_column} * 1.5", False),
            (f"{number_column} IS NULL", False),
            (f"YEAR({date_column})", False),
            (f"DATE({date_column})", False),
            (f"{date_column} + INTERVAL 1 MONTH", False),
            (f"COALESCE({number_column}, -1)", False),
            (f"CASE WHEN {number_column} > 1 THEN 'many' ELSE 'few' END", False),
            (f"LEFT({text_column}, 1)", True),
            (f"CONCAT({text_column}, 'x')", True),
            (f"UPPER({text_column})", True),
            (f"CHAR_LENGTH({text_column})", False),
            (f"EXTRACT(MONTH FROM {date_column})", False),
        )

    def generate_aggregate(self):
        number_column = self.choose_column("number")
        summable_column = self.choose_column("number", "float")
        argument, is_text = self.generate_expression()
        # MAX of these columns depends on the query plan, even on a single server.
        if argument.endswith(("bits", "tags", "stamp")):
            argument = number_column
        # AVG is never an operand of a sum: the query plan determines whether it is rounded first.
        return self.choose(
            ("COUNT(*)", False),
            (f"COUNT({argument})", False),
            (f"COUNT(DISTINCT {argument})", False),
            (f"SUM({summable_column})", False),
            (f"AVG({summable_column.replace('fixed', 'x')})", False),
            (f"MIN({argument})", is_text),
            (f"MAX({argument})", is_text),
            (f"SUM(DISTINCT {number_column})", False),
            (f"AVG(DISTINCT {number_column})", False),
            (f"SUM({number_column}) / COUNT(*)", False),
            (f"ABS(AVG({number_column}))", False),
            (f"MAX({number_column}) - MIN({number_column})", False),
            (f"COUNT(DISTINCT {number_column}, {self.choose_column('text')})", False),
            (f"IFNULL(SUM({number_column} > 1), 0)", False),
            (f"BIT_XOR({self._id_columns[0]})", False),
            (f"COUNT(DISTINCT {self._shard_key})", False),
        )

    def choose_sort_direction(self):
        return self.choose("", "", " DESC", " ASC")

    def generate_limit(self):
        row_count = self.mark_parameter(str(self._rng.randint(0, 25)))
        offset = self.mark_parameter(self.choose(*"01379"))
        return self.choose(
            "",
            f" LIMIT {row_count}",
            f" LIMIT {offset}, {row_count}",
            f" LIMIT {row_count} OFFSET {offset}",
        )

    def build_select_list(self, items):
        """Returns the select list and, per item, its references: expression, ordinal and alias."""
        has_alias = [self.generate_bool(0.5) for _ in items]
        return (
            ", ".join(
                f"{sql} AS c{i}" if has_alias[i] else sql for i, (sql, _) in enumerate(items)
            ),
            [
                [sql, str(i + 1), *([f"c{i}"] * 2 * has_alias[i])]
                for i, (sql, _) in enumerate(items)
            ],
        )

    # Complete statements.

    def generate_select(self):
        from_where_clause = self.generate_from_where()
        select_list, item_references = self.build_select_list(
            self.generate_list(self.generate_expression, 4)
        )
        if self.generate_bool(0.15):
            select_list = self.choose("*", "p.*" if " p " in from_where_clause else "*")
            item_references = [["2"], ["3"]]
        if self.generate_bool(0.2):
            return Statement(f"SELECT {select_list}{from_where_clause}")
        keys = self.generate_list(
            lambda: self.choose(
                self.generate_expression()[0], self.choose(*self.choose(*item_references))
            ),
            3,
        )
        order_by = ", ".join(key + self.choose_sort_direction() for key in keys + self._id_columns)
        return Statement(
            f"SELECT {select_list}{from_where_clause} ORDER BY {order_by}{self.generate_limit()}",
            True,
        )

    def generate_aggregate_select(self):
        from_where_clause = self.generate_from_where()
        items = self.generate_list(self.generate_aggregate, 4)
        having_clause = " HAVING COUNT(*) > ‹20›" if self.generate_bool(0.1) else ""
        return Statement(
            f"SELECT {self.build_select_list(items)[0]}{from_where_clause}{having_clause}",
            True,
            get_collated_columns(items),
        )

    def generate_grouped_select(self):
        from_where_clause = self.generate_from_where()
        keys = list(dict(self.generate_list(self.generate_expression, 2)).items())
        if self.generate_bool(0.15) and self._shard_key not in dict(keys):
            keys.append((self._shard_key, self._shard_key == "city"))
        items = keys + self.generate_list(self.generate_aggregate, 3)
        # With a DISTINCT aggregate, MySQL 9 splits the TIME column's NULLs into several groups.
        if any(key.endswith("span") for key, _ in keys):
            items = [item for item in items if "DISTINCT" not in item[0]] + [("COUNT(*)", False)]
        select_list, item_references = self.build_select_list(items)
        sql = f"SELECT {select_list}{from_where_clause} GROUP BY " + ", ".join(
            self.choose(*references) for references in item_references[: len(keys)]
        )
        if self.generate_bool(0.35):
            number_column = self.choose_column("number")
            aliases = [
                f"{references[-1]} IS NOT NULL"
                for references in item_references
                if len(references) > 2 and not references[0].endswith(("tier", "tags", "bits"))
            ]
            sql += " HAVING " + self.choose(
                "COUNT(*) > ‹1›",
                f"SUM({number_column}) BETWEEN 0 AND 50",
                f"MAX({number_column}) > AVG({number_column}) OR COUNT(*) = 1",
                *aliases,
            )
        if self.generate_bool(0.25):
            return Statement(sql, False, get_collated_columns(items))
        leading_sort_keys = (
            [self.choose(self.choose(*item_references[-1]), "COUNT(*)")]
            if self.generate_bool(0.5)
            else []
        )
        # In MariaDB, the sort order of MIN of an ENUM depends on the query plan.
        if "tier" in items[-1][0]:
            leading_sort_keys = []
        order_by = leading_sort_keys + [
            self.choose(*references) for references in item_references[: len(keys)]
        ]
        # With a DISTINCT aggregate and descending order, MariaDB 10.11 merges the NULL group of a
        # decimal expression into the preceding group.
        force_ascending = "DISTINCT" in sql and any(
            re.search("^-|[*%]|COALESCE", key) for key, _ in keys
        )
        order_by = [
            key + ("" if force_ascending else self.choose_sort_direction()) for key in order_by
        ]
        return Statement(
            f"{sql} ORDER BY {', '.join(order_by)}{self.generate_limit()}",
            True,
            get_collated_columns(items),
        )

    def generate_distinct_select(self):
        from_where_clause = self.generate_from_where()
        items = self.generate_list(self.generate_expression, 3)
        # With DISTINCT, MariaDB sends a BIT as bytes or as a number, depending on the query plan.
        items = [(sql + " + 0" * sql.endswith("bits"), is_text) for sql, is_text in items]
        select_list, item_references = self.build_select_list(items)
        if self.generate_bool(0.3):
            return Statement(
                f"SELECT DISTINCT {select_list}{from_where_clause}",
                False,
                get_collated_columns(items),
            )
        # MariaDB 10.11 omits rows if ORDER BY repeats a CONCAT of a latin1 column.
        order_by = ", ".join(
            self.choose(*references["lat, " in references[0] :]) + self.choose_sort_direction()
            for references in item_references
        )
        return Statement(
            f"SELECT DISTINCT {select_list}{from_where_clause}"
            f" ORDER BY {order_by}{self.generate_limit()}",
            True,
            get_collated_columns(items),
        )

    def generate_row(self, table):
        row = {"id": str(next(self._row_ids))}
        for column_name in TABLE_COLUMNS[table]:
            row[column_name] = (
                "NULL" if self.generate_bool(0.12) else self.choose(*COLUMNS[column_name][2])
            )
        if table == "visits":
            row["city"] = self.choose(*CITY_LITERALS, "NULL")
        elif row["k"] != "NULL":
            row["k"] = self.choose("{}", "{}", "'{}'", "{}.0").format(row["k"])
        return row

    def generate_insert(self, table):
        row = self.generate_row(table)
        if self.generate_bool(0.3):
            return Statement(f"INSERT INTO {table} VALUES ({', '.join(row.values())})")
        row = {column_name: value for column_name, value in row.items() if value != "NULL"}
        if self.generate_bool(0.3):
            return Statement(f"INSERT {table} SET " + ", ".join(map(" = ".join, row.items())))
        return Statement(
            f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join(row.values())})"
        )

    def generate_write(self):
        table = self.choose(*TABLE_COLUMNS)
        key_predicate = (
            f"city = ‹{self.choose(*CITY_LITERALS)}›"
            if table == "visits"
            else f"k = ‹{self.choose(*KEY_LITERALS)}›"
        )
        if self.generate_bool(0.5):
            return self.generate_scatter_write(table)
        return self.choose(
            lambda: self.generate_insert(table),
            lambda: self.generate_insert(table),
            lambda: Statement(
                f"UPDATE {table} SET n = (n + 3) % 11 WHERE {key_predicate} AND id % 2 = 0"
            ),
            lambda: Statement(f"DELETE FROM {table} WHERE {key_predicate} ORDER BY id LIMIT 2"),
        )()

    def generate_scatter_write(self, table):
        rows = ", ".join(
            f"({', '.join(row.values())})"
            for row in self.generate_list(lambda: self.generate_row(table), 5)
        )
        modulo_predicate = f"id % ‹{self.choose(3, 5, 7)}› = ‹{self.choose(0, 1, 2)}›"
        narrow_predicate = f"id % 61 = ‹{self._rng.randrange(61)}›"
        min_key, max_key = sorted(self._rng.sample(range(-8, 45), 2))
        return Statement(
            self.choose(
                f"INSERT INTO {table} VALUES {rows}",
                f"REPLACE INTO {table} VALUES {rows}",
                f"UPDATE {table} SET n = (n + 1) % 11, ci = ‹{self.choose(*TEXT_LITERALS)}›"
                f" WHERE {modulo_predicate}",
                f"UPDATE orders SET n = 2 WHERE k BETWEEN ‹{min_key}› AND ‹{max_key}›"
                f" AND {modulo_predicate}",
                f"UPDATE orders o JOIN kinds USING (n) SET o.ci = label WHERE {modulo_predicate}",
                f"UPDATE people p SET n = (SELECT COUNT(*) FROM orders o WHERE o.k = p.k)"
                f" WHERE {modulo_predicate}",
                f"DELETE FROM {table} WHERE {narrow_predicate}",
                f"DELETE FROM {table} WHERE {narrow_predicate}",
                f"DELETE o FROM orders o JOIN people p ON p.k = o.k WHERE o.{narrow_predicate}",
                f"UPDATE kinds SET label = ‹{self.choose(*TEXT_LITERALS)}›"
                f" WHERE n = ‹{self.choose(0, 1, 2)}›",
                self.choose("BEGIN", "BEGIN", "COMMIT", "ROLLBACK"),
            )
        )


def get_collated_columns(items):
    return tuple(i for i, (_, is_text) in enumerate(items) if is_text)
