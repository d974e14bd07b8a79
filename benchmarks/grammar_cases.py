"""Three grammars as people write them, each with a seeded generator of texts."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

SQL = r"""
start: query ";"?
query: select | query "UNION" "ALL"? select
select: "SELECT" "DISTINCT"? results "FROM" tables ("WHERE" or)? group? order? ("LIMIT" INT)?
results: result | results "," result
result: "*" | or ("AS" NAME)?
tables: table | tables "," table | tables ("LEFT" | "INNER")? "JOIN" table "ON" or
table: (NAME | "(" query ")") ("AS" NAME)?
group: "GROUP" "BY" list ("HAVING" or)?
order: "ORDER" "BY" list ("ASC" | "DESC")?
list: or | list "," or
or: and | or "OR" and
and: not | and "AND" not
not: test | "NOT" not
test: sum | sum ("=" | "<>" | "<" | "<=" | ">" | ">=" | "LIKE") sum | sum "IS" "NOT"? "NULL"
    | sum "IN" "(" (list | query) ")"
sum: product | sum ("+" | "-") product
product: atom | product ("*" | "/") atom
atom: NUMBER | STRING | NAME ("." NAME)? | NAME "(" ("*" | list) ")" | "(" or ")"
NAME: /[a-z_][a-z0-9_]*/
STRING: /'([^']|'')*'/
%import common (INT, NUMBER, WS)
%ignore WS
"""

JSON = r"""
root    ::= ws value ws
value   ::= object | array | string | number | "true" | "false" | "null"
object  ::= "{" ws (member ("," ws member)*)? "}"
member  ::= string ws ":" ws value ws
array   ::= "[" ws (value ws ("," ws value ws)*)? "]"
string  ::= "\"" char* "\""
char    ::= [^"\\\x00-\x1F] | "\\" (["\\/bfnrt] | "u" [0-9a-fA-F]{4})
number  ::= "-"? ("0" | [1-9] [0-9]*) ("." [0-9]+)? ([eE] [+-]? [0-9]+)?
ws      ::= [ \t\n]*
"""

C_LIKE = r"""
root       ::= (function ws)+
function   ::= type " " name "(" (parameter ("," ws parameter)*)? ")" ws block
parameter  ::= type " " name
type       ::= ("int" | "float" | "char" | "void") "*"?
block      ::= "{" ws (statement ws)* "}"
statement  ::= simple ";" | "return " expression ";" | comment |
               "if" ws "(" expression ")" ws block (ws "else" ws block)? |
               "while" ws "(" expression ")" ws block |
               "for" ws "(" simple ";" ws expression ";" ws simple ")" ws block
simple     ::= (type " ")? name ws ("=" | "+=") ws expression | call
expression ::= sum (ws ("<" | "<=" | ">" | "==" | "!=" | "&&") ws sum)*
sum        ::= term (ws [+-] ws term)*
term       ::= factor (ws [*/%] ws factor)*
factor     ::= name | number | string | call | name "[" expression "]" | [-!] factor | "(" expression ")"
call       ::= name "(" (expression ("," ws expression)*)? ")"
name       ::= [a-zA-Z_] [a-zA-Z0-9_]*
number     ::= [0-9]+ ("." [0-9]+)?
string     ::= "\"" ([^"\\\n] | "\\" [nt"\\])* "\""
comment    ::= "//" [^\n]* "\n" | "/*" ([^*] | "*"+ [^*/])* "*"+ "/"
ws         ::= [ \t\n]*
"""

PROSE = (
    "user order price total name status created item count region email score index buffer length value "
    "customer product amount category result offset weight city balance"
)
WORDS = PROSE.split()


def name(random):
    return "_".join(random.sample(WORDS, random.randint(1, 2)))


def sentence(random):
    return " ".join(random.choices([*WORDS, "the", "of", "is", "Zoë", "42"], k=random.randint(1, 8)))


def several(random, make, separator=", ", most=3):
    return separator.join(make() for _ in range(random.randint(1, most)))


def sql_value(random, depth):
    roll = random.random()
    if depth and roll < 0.15:
        return f"{random.choice(['sum', 'avg', 'max', 'coalesce'])}({sql_value(random, depth - 1)})"
    if depth and roll < 0.3:
        return f"({sql_value(random, depth - 1)} {random.choice('+-*/')} {sql_value(random, depth - 1)})"
    number = str(round(random.uniform(0, 5000), random.choice([None, 2])))
    return random.choice([name(random), f"{random.choice('abt')}.{name(random)}", number])


def sql_test(random, depth):
    tail = random.choice(
        [f"{random.choice(['=', '<>', '<', '>='])} {sql_value(random, 2)}"] * 3
        + [
            f"LIKE '{sentence(random)}%'",
            "IS NOT NULL",
            f"IN ({sql_query(random, depth - 1) if depth else '1, 2'})",
        ]
    )
    return f"{sql_value(random, 1)} {tail}"


def sql_query(random, depth=1):
    results = several(random, lambda: sql_value(random, 2) + random.choice(["", f" AS {name(random)}"]))
    clauses = [
        f"LEFT JOIN {name(random)} AS b ON {sql_test(random, 0)}",
        f"WHERE {several(random, lambda: sql_test(random, depth), random.choice([' AND ', ' OR ']))}",
        f"GROUP BY {name(random)} HAVING count(*) > {random.randint(1, 99)}",
        f"ORDER BY {several(random, lambda: name(random))} DESC",
        f"LIMIT {random.randint(1, 500)}",
    ]
    kept = [clause for clause in clauses if random.random() < 0.6]
    return random.choice(" \n").join([f"SELECT {results}", f"FROM {name(random)} AS a", *kept])


def json_value(random, depth):
    roll = random.random()
    if depth == 3 or (depth and roll < 0.25):
        return {name(random): json_value(random, depth - 1) for _ in range(random.randint(2, 6))}
    if depth and roll < 0.4:
        return [json_value(random, depth - 1) for _ in range(random.randint(0, 4))]
    number = round(random.uniform(-99, 9999), random.choice([None, 3]))
    return random.choice([sentence(random), f'"{name(random)}"\n', number, number, True, None])


def json_text(random):
    return json.dumps(json_value(random, 3), indent=random.choice([None, 2]), ensure_ascii=False)


def c_value(random, depth=2):
    roll = random.random()
    if depth and roll < 0.35:
        return f"{c_value(random, depth - 1)} {random.choice('+-*/%<')} {c_value(random, depth - 1)}"
    if depth and roll < 0.55:
        inner = c_value(random, depth - 1)
        return random.choice([f"({inner})", f"{name(random)}[{inner}]", f"{name(random)}({inner}, 0)"])
    return random.choice([name(random), name(random), str(random.randint(0, 4096))])


def c_block(random, depth):
    def statement():
        if depth < 3 and random.random() < 0.3:
            heads = [
                f"if ({c_value(random)})",
                f"while ({c_value(random)})",
                "for (int i = 0; i < n; i += 1)",
            ]
            return f"{random.choice(heads)} {c_block(random, depth + 1)}"
        simple = [f"int {name(random)} = {c_value(random)};", f"{name(random)} += {c_value(random)};"]
        wordy = [f'printf("{sentence(random)}\\n");', f"// {sentence(random)}", f"/* {sentence(random)} */"]
        return random.choice([*simple, *simple, *wordy, f"return {c_value(random)};"])

    margin = "\n" + "    " * depth
    return "{" + margin + several(random, statement, margin, 5) + margin[:-4] + "}"


def c_text(random):
    parameters = several(random, lambda: f"{random.choice(['int', 'char*', 'float'])} {name(random)}")
    return f"int {name(random)}({parameters}) {c_block(random, 1)}\n"


@dataclass(frozen=True)
class Case:
    name: str
    syntax: str
    grammar: str
    write: Callable[[Random], str]

    def texts(self, count=40):
        random = Random(0)
        return [self.write(random) for _ in range(count)]


CASES = [
    Case("SQL in Lark", "lark", SQL, sql_query),
    Case("JSON in GBNF", "gbnf", JSON, json_text),
    Case("C-like in GBNF", "gbnf", C_LIKE, c_text),
]
