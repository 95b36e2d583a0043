"""Seeded random queries over the tables a, b and c of `relations.random_table`. Each has one right answer."""

import random
from itertools import count
from typing import NamedTuple

COMPARISONS = ["=", "<>", "<", "<=", ">", ">="]
JOINS = ["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN", "SEMI JOIN", "ANTI JOIN", ","]


class Query(NamedTuple):
    text: str
    is_ordered: bool


class Writer:
    """Every relation that it writes has the number columns k, v and id, and the text column t."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.tables = ["a", "b", "c"]
        self.aliases = (f"r{number}" for number in count())

    def chance(self, share):
        return self.random.random() < share

    def column(self, tables):
        return f"{self.pick(tables)}.{self.pick(['k', 'k', 'v', 'id'])}"

    def number(self, tables, depth=0):
        if depth and self.chance(0.25):
            return self.scalar(tables, depth - 1)
        a, b = self.column(tables), self.column(tables)
        return self.pick([a, a, a, f"({a} + {b})", f"({a} % 3)", f"coalesce({a}, 0)", f"length({self.pick(tables)}.t)"])

    def condition(self, tables, depth=0):
        if depth and self.chance(0.5):
            return self.test_of_subquery(tables, depth - 1)
        if self.chance(0.2):
            return f"({self.condition(tables, depth)} {self.pick(['AND', 'OR'])} NOT {self.condition(tables)})"
        number, comparison = self.number(tables, depth), self.pick(COMPARISONS)
        return self.pick(
            [
                f"({number} {comparison} {self.random.randint(-1, 6)})",
                f"({number} {comparison} {self.number(tables)})",
                f"({number} IN (0, 1, 4))",
                f"({number} IS NOT NULL)",
                f"({self.pick(tables)}.t {comparison} 'ab')",
            ]
        )

    def tie(self, left, right):
        a = self.pick(left)
        first = self.pick(
            [
                *[f"{a}.k = {right}.k"] * 3,
                f"{right}.id = {a}.v",
                f"{a}.t = {right}.t AND {a}.k = {right}.k",
                f"{a}.id + 1 = {right}.id",
                f"{a}.v IS NOT DISTINCT FROM {right}.v",
                f"{a}.v > {right}.id + 25",
            ]
        )
        return f"{first} AND {self.condition([a, right])}" if self.chance(0.4) else first

    def inner_rows(self, outer, depth):
        alias = next(self.aliases)
        conditions = [self.tie(outer, alias)] * self.chance(0.6)
        conditions += [self.condition([alias, *outer * self.chance(0.2)], depth)] * self.chance(0.5)
        return alias, f"FROM {self.pick(self.tables)} {alias} WHERE {' AND '.join(conditions) or 'true'}"

    def scalar(self, outer, depth):
        alias, rows = self.inner_rows(outer, depth)
        if self.chance(0.25):
            return f"(SELECT {alias}.v {rows} ORDER BY {alias}.id DESC LIMIT 1 OFFSET {self.pick([0, 1])})"
        return f"(SELECT {self.aggregate([alias])} {rows}{' HAVING count(*) <> 2' * self.chance(0.2)})"

    def test_of_subquery(self, outer, depth):
        alias, rows = self.inner_rows(outer, depth)
        value, negation = self.number([alias]), self.pick(["", "NOT "])
        listed = f"(SELECT {value} {rows}{f' GROUP BY {value} HAVING count(*) > 1' * self.chance(0.2)})"
        return self.pick(
            [
                f"({negation}EXISTS {listed})",
                f"({self.number(outer)} {negation}IN {listed})",
                f"({self.number(outer)} {self.pick(COMPARISONS)} {self.pick(['ANY', 'ALL'])} {listed})",
            ]
        )

    def aggregate(self, tables):
        value = self.number(tables)
        calls = ["count(*)", f"count({value})", f"count(DISTINCT {value})", f"sum({value})", f"min({value})"]
        filtered = self.pick([f"max({value})", f"count(DISTINCT {value})", f"sum(DISTINCT {value})"])
        return self.pick([*calls, f"sum(DISTINCT {value})", f"{filtered} FILTER (WHERE {self.condition(tables)})"])

    def window(self, tables):
        keys = self.pick(["", f"PARTITION BY {self.number(tables)}", f"PARTITION BY {self.pick(tables)}.t"])
        order = f"ORDER BY {self.number(tables)} {self.direction()}"
        function = self.pick(["rank()", "dense_rank()", "count(*)", f"sum({self.number(tables)})"])
        return f"{function} OVER ({keys} {order})"

    def direction(self):
        return self.pick(["", "DESC", "NULLS FIRST", "DESC NULLS FIRST", "ASC NULLS LAST"])

    def relation(self, depth):
        alias = next(self.aliases)
        return (
            alias,
            f"{f'({self.query(depth - 1).text})' if depth and self.chance(0.25) else self.pick(self.tables)} {alias}",
        )

    def select(self, depth):
        alias, source = self.relation(depth)
        tables, joinable, conditions = [alias], [alias], []
        for _ in range(self.pick([0, 0, 1, 1, 2])):
            (alias, relation), join = self.relation(depth), self.pick(JOINS)
            if join == ",":
                source += f", {relation}"
                conditions.append(self.tie(tables, alias))
                joinable = []
            else:
                source += f" {join} {relation} ON {self.tie(joinable, alias)}"
            if join not in ("SEMI JOIN", "ANTI JOIN"):
                tables, joinable = [*tables, alias], [*joinable, alias]
        conditions += [self.condition(tables, depth) for _ in range(self.pick([0, 1, 1, 2]))]
        rows = f"FROM {source} WHERE {' AND '.join(conditions) or 'true'}"
        start = f"SELECT {'DISTINCT' * self.chance(0.2)} {self.number(tables)} AS k, {self.pick(tables)}.t AS t"
        if self.chance(0.3):
            having = f" HAVING {self.aggregate(tables)} > 1" * self.chance(0.4)
            keys = self.pick(["1, 2", "ALL"])
            return (
                f"{start}, {self.aggregate(tables)} AS v, {self.aggregate(tables)} AS id {rows} GROUP BY {keys}{having}"
            )
        if self.chance(0.25):
            qualify = f" QUALIFY {self.window(tables)} < 4" * self.chance(0.4)
            return f"{start}, {self.window(tables)} AS v, {self.column(tables)} AS id {rows}{qualify}"
        last = f"{self.condition(tables, depth)}::BIGINT" if self.chance(0.3) else self.column(tables)
        return f"{start}, {self.number(tables, depth)} AS v, {last} AS id {rows}"

    def query(self, depth):
        text = self.select(depth)
        if self.chance(0.2):
            operation = f"{self.pick(['UNION', 'INTERSECT', 'EXCEPT'])} {self.pick(['', 'ALL'])}"
            text = f"({text}) {operation} ({text if self.chance(0.3) else self.select(0)})"
        elif depth and self.chance(0.1):
            text = f"WITH w AS ({text}) SELECT x.k, y.t, x.v, y.id FROM w x JOIN w y ON x.id = y.v AND x.k = y.k"
        if not self.chance(0.35):
            return Query(text, False)
        order = ", ".join(f"{position} {self.direction()}" for position in self.random.sample(range(1, 5), 4))
        limit = self.pick(["", "LIMIT 7", "LIMIT 9 OFFSET 4", "OFFSET 11"])
        return Query(f"{text} ORDER BY {order} {limit}", True)

    def with_ctes(self):
        """Each is mostly read several times, also by the later ones and in subqueries."""
        definitions = []
        for name in ("x", "y")[: self.pick([1, 2])]:
            definitions.append(f"{name} AS ({self.query(0).text})")
            self.tables += [name] * 5
        text, is_ordered = self.query(1)
        return Query(f"WITH {', '.join(definitions)} SELECT * FROM ({text})", is_ordered)

    def many_joins(self):
        """Also of the tables big and tiny, so that the written order is seldom the best."""
        first, *others = self.random.sample(["a", "b", "big", "tiny"], self.pick([3, 4]))
        source, tables = first, [first]
        for name in others:
            other, join = self.pick(tables), self.pick([*["JOIN"] * 6, "LEFT JOIN", "SEMI JOIN", "ANTI JOIN"])
            ties = [f"{other}.k = {name}.id", f"{other}.id = {name}.id", f"{other}.v = {name}.v"]
            source += (
                f" {join} {name} ON {self.pick(ties)}{f' AND {self.pick(tables)}.k = {name}.k' * self.chance(0.2)}"
            )
            tables += [name] * (join in ("JOIN", "LEFT JOIN"))
        conditions = [self.condition([self.pick(tables)], self.pick([0, 0, 1])) for _ in range(self.pick([0, 1, 2]))]
        outputs = [self.aggregate(tables) for _ in range(3)] if self.chance(0.5) else [f"{t}.id" for t in tables]
        return Query(f"SELECT {', '.join(outputs)} FROM {source} WHERE {' AND '.join(conditions) or 'true'}", False)


def random_query(seed):
    return Writer(seed).query(depth=1 + seed % 2)
