"""The bundled grammars: real texts match, and what the masks let through is read by a real parser."""

import ast
import csv
import io
import json
import sqlite3
from contextlib import closing, nullcontext
from random import Random

import pytest

from nobody_sampler import ConstraintError, Grammar, Vocabulary
from nobody_sampler.files import bundled_files
from tests.constraints.grammars.test_against_oracles import lark_oracle

RECORD = {"name": 'Zoë "Z" 😀\n', "scores": [1, -2.5e-7, None, True], "nested": {"empty": [], "also": {}}}
# The Opera Game: Morphy against the Duke of Brunswick and Count Isouard, Paris, 1858.
OPERA_GAME = (
    "1. e4 e5 2. Nf3 d6 3. d4 Bg4 4. dxe5 Bxf3 5. Qxf3 dxe5 6. Bc4 Nf6 7. Qb3 Qe7 8. Nc3 c6 9. Bg5 b5\n"
    "10. Nxb5 cxb5 11. Bxb5+ Nbd7 12. O-O-O Rd8 13. Rxd7 Rxd7 14. Rd1 Qe6 15. Bxd7+ Nxd7 16. Qb8+ Nxb8 "
    "17. Rd8# 1-0"
)
QUERIES = [
    "SELECT * FROM users;",
    "select distinct u.name, count(*) as n from users u left join orders o on o.user = u.id group by u.name",
    "SELECT a FROM t WHERE b NOT IN (1,2) AND c BETWEEN -1 AND 2.5 OR d LIKE 'it''s' ORDER BY a DESC LIMIT 5",
    'WITH big AS (\n  SELECT id FROM "order" WHERE total > 100\n)\nSELECT id FROM big UNION ALL SELECT 0',
    "SELECT CASE WHEN x IS NULL THEN 0 ELSE CAST(x AS REAL) END, rank() OVER (PARTITION BY g ORDER BY x)",
    "SELECT selected, in_stock, ordering FROM t WHERE NOT EXISTS (SELECT 1 FROM u WHERE u.k = t.k - -1)",
    "SELECT a FROM t WHERE b = ? AND c IN (:c, @d, $e, ?7) AND d LIKE ? ESCAPE '!' LIMIT ? OFFSET ?",
    "SELECT count(*) FILTER (WHERE a > 1), count(DISTINCT(b)) FROM t ORDER BY a COLLATE NOCASE LIMIT 1, 2",
    "SELECT \n  avg(a) OVER (\n    ORDER BY b ROWS BETWEEN 6 PRECEDING AND CURRENT ROW\n  ) AS mean\nFROM t;",
    "SELECT sum(a) OVER w FROM t WINDOW w AS (PARTITION BY b ORDER BY c RANGE UNBOUNDED PRECEDING)",
    "WITH RECURSIVE n(x) AS (VALUES (1) UNION ALL SELECT x + 1 FROM n WHERE x < 9) SELECT x FROM n",
    "SELECT `a b`, [c d], e ->> '$.f', x'0a', .5, 0xf&~g FROM t JOIN u, json_each(e) WHERE (a, b) == (1, 2)",
    "SELECT a AS 'b' FROM t WHERE a IS NOT b AND c NOT GLOB '*x' OR TRUE AND CAST (a AS DOUBLE PRECISION)",
]
TEXTS = {
    "json": (
        [json.dumps(RECORD), json.dumps(RECORD, indent=2, ensure_ascii=False), "-0.5", '""'],
        ["", "01", "[1,]", "{'a': 1}", '"\\ud83d"', '"\n"', "NaN"],
    ),
    "csv": (
        ['name,note\r\nZoë,"said ""hi"", twice\nand left"\r\n', "a,,c\n,,", "one"],
        ["", 'a"b', '"open', '"a"b', "a\n\nb"],
    ),
    "arithmetic": (["1", "2 * (3.5 - -4) / 7^2", "2**-1"], ["", "1 +", "(1", "1 2", "007"]),
    "markdown_list": (
        ["- milk\n- **eggs**\n  - brown\n    1. large\n", "1. Open it\n   * gently\n2. Close it"],
        ["", "-milk", "- a\n\n- b", "- a\n* b", "  - a", "- a\n   "],
    ),
    "chess": (
        [OPERA_GAME, "1.e4", "41. gxh8=Q+ R1a3 1/2-1/2"],
        ["e4", "1. e9", "1. e8", "1. axc3", "1. e4 2. d4"],
    ),
    "sql_select": (
        QUERIES,
        [
            "SELECT",
            "SELECT a FROM",
            "SELECTa",
            "SELECT 1--2",
            "SELECT a FROM order",
            "DROP TABLE t",
            "SELECT 1; --",
        ],
    ),
}


@pytest.mark.parametrize("name", bundled_files("grammars"))
def test_real_texts_match_and_near_misses_do_not(name):
    grammar, (accepted, rejected) = Grammar.builtin(name), TEXTS[name]
    assert list(filter(grammar.matches, accepted + rejected)) == accepted
    assert grammar.text.startswith(("// ", "# "))
    assert grammar.warnings() == []
    if grammar.syntax == "lark":
        assert all(map(lark_oracle(grammar.text), accepted[:2]))


def test_an_unknown_name_lists_the_others():
    with pytest.raises(ConstraintError, match="json, markdown_list"):
        Grammar.builtin("../presets/json")


def random_texts(name, words, count):
    """Walks that prefer whole `words` to single bytes, so that they get deep into the grammar."""
    tokens = [bytes([byte]) for byte in range(256)] + [word.encode() for word in words]
    vocabulary, random = Vocabulary([*tokens, b"<end>"], [len(tokens)]), Random(0)
    compiled = Grammar.builtin(name).compile(vocabulary)
    for _ in range(count):
        matcher, text = compiled.matcher(), b""
        for _ in range(random.randint(1, 40)):
            allowed = [token for token in matcher.allowed_ids() if token < len(tokens)]
            whole = [token for token in allowed if token >= 256]
            if allowed:
                matcher.accept(token := random.choice(whole if whole and random.random() < 0.9 else allowed))
                text += tokens[token]
        yield (text + matcher.completion()).decode()


def test_random_json_loads():
    for text in random_texts(
        "json", ['{"', '":', '",', '"', "[", "]", "}", ", ", "1e", "\\ud8", "null"], 200
    ):
        json.dumps(json.loads(text), ensure_ascii=False).encode()


def test_random_csv_loads():
    for text in random_texts("csv", ['"', '""', ",", "\n", "\r\n", "a"], 200):
        assert all(csv.reader(io.StringIO(text, newline=""), strict=True)), text


def test_random_arithmetic_parses():
    for text in random_texts("arithmetic", ["(", ")", " - ", "*", "-", "^", "10", ".5"], 200):
        assert isinstance(ast.parse(text, mode="eval").body, ast.Constant | ast.BinOp | ast.UnaryOp)


SQL_MARKS = "( ) , * . - + = < || 1 x f( 's' \"q\" CAST( (SELECT ? :p & -> ~ f(x) (x)"
SQL_KEYWORDS = (
    "SELECT,WITH,AS,FROM,WHERE,DISTINCT,UNION,ALL,EXCEPT,JOIN,LEFT JOIN,CROSS,NATURAL,OUTER,ON,USING,"
    "GROUP BY,HAVING,ORDER BY,DESC,NULLS LAST,LIMIT,OFFSET,AND,OR,NOT,IS,NULL,LIKE,BETWEEN,IN,EXISTS,"
    "CASE,WHEN,THEN,ELSE,END,OVER,PARTITION BY,index,values,current_time,window,filter,t,"
    "RECURSIVE,COLLATE,FILTER (WHERE,OVER (,ROWS,PRECEDING,FOLLOWING,CURRENT ROW,WINDOW,VALUES,ESCAPE,TRUE"
)
SQL_WORDS = SQL_MARKS.split() + [f"{space}{word} " for word in SQL_KEYWORDS.split(",") for space in ("", " ")]


def test_sqlite_parses_random_queries():
    def after_parsing(action, *_):
        return sqlite3.SQLITE_DENY if action == sqlite3.SQLITE_SELECT else sqlite3.SQLITE_OK

    with closing(sqlite3.connect(":memory:")) as database:
        database.set_authorizer(after_parsing)  # it is asked before any name is looked up
        for text in [*QUERIES, *random_texts("sql_select", SQL_WORDS, 120)]:
            with pytest.raises(sqlite3.DatabaseError, match=r"not authorized|duplicate WITH|number of terms"):
                database.execute(text)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT u.name FROM users u WHERE id > 3 AND TRUE",
        "SELECT name, COUNT(*) AS n FROM users GROUP BY name HAVING n > 1 ORDER BY n * 2 DESC, id",
        "SELECT lower(name) small FROM users GROUP BY small",
        "SELECT id AS k FROM users UNION SELECT 0 ORDER BY k",
        "WITH t AS (SELECT name, max(id) AS top FROM users), s AS (SELECT top FROM t) SELECT top FROM s",
        "WITH RECURSIVE n(x) AS (SELECT 1 UNION SELECT x + 1 FROM n WHERE x < 3) SELECT x, id FROM n, users",
        "SELECT age FROM users",
        "SELECT id FROM orders",
        "SELECT id FROM users ORDER BY age",
        "SELECT id AS k FROM users WHERE age > 3",
        "SELECT id FROM users WHERE id IN (SELECT id FROM orders)",
        "WITH t AS (SELECT age FROM users) SELECT 1 FROM t",
    ],
)
def test_with_fixed_names_a_query_matches_if_sqlite_runs_it(query):
    grammar = Grammar("""
        %import sql_select (start, table_name, column_name)
        %override table_name: "users"
        %override column_name: "id" | "name"
    """)
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE users (id, name)")
        with nullcontext() if grammar.matches(query) else pytest.raises(sqlite3.Error, match="no such"):
            database.execute(query)
