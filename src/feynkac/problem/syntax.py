"""Formula text → a tree of allowed operations. Nothing here runs the text."""

import ast
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

from feynkac.errors import FeynkacError, suggest
from feynkac.problem.operations import FUNCTIONS

MAX_LENGTH = 10_000
MAX_DEPTH = 200
KEYWORDS = ("and", "or")

_TOKEN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)|(?P<name>[^\W\d]\w*)"
    r"|(?P<sign>\*\*|//|[<>=!]=|[-+*/^@<>()\[\],:])|(?P<other>\S)"
)
_OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.Pow: "**",
    ast.MatMult: "@",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.And: "and",
    ast.Or: "or",
}


@dataclass(frozen=True)
class Expression:
    """One operation and its arguments. The leaves are `number`, `name` and `omitted` (in a slice)."""

    operation: str
    arguments: tuple["Expression", ...] = ()
    number: float = 0.0
    name: str = ""

    def walk(self) -> Iterator["Expression"]:
        pending = [self]
        while pending:
            node = pending.pop()
            yield node
            pending.extend(node.arguments)

    @property
    def names(self) -> frozenset[str]:
        return frozenset(node.name for node in self.walk() if node.operation == "name")


def parse(text: str) -> Expression:
    """Parse a formula, refusing all that is outside the allow-list."""
    if len(text) > MAX_LENGTH:
        raise FeynkacError(f"the formula has {len(text):,} characters; the limit is {MAX_LENGTH:,}")
    if not text.strip():
        raise FeynkacError("the formula is empty")
    # Python's parser sees only stand-ins, so `lambda` is a name like any other and none is normalised.
    leaves: list[Expression] = []
    source = []
    for token in _TOKEN.finditer(text):
        word = token.group()
        if token.lastgroup == "other" or word == "//":
            raise FeynkacError(f"{word!r} at character {token.start() + 1} is not allowed in a formula")
        if token.lastgroup == "sign" or word in KEYWORDS:
            source.append("**" if word == "^" else word)
            continue
        source.append(f"leaf{len(leaves)}")
        if token.lastgroup == "name":
            leaves.append(Expression("name", name=word))
        elif math.isfinite(float(word)):
            leaves.append(Expression("number", number=float(word)))
        else:
            raise FeynkacError(f"the number {word[:20]} is too large")
    try:
        tree = ast.parse(" ".join(source), mode="eval").body
    except (RecursionError, MemoryError) as error:
        raise _too_deep() from error
    except SyntaxError as error:
        if "too many nested" in error.msg:
            raise _too_deep() from error
        cause = error.msg if re.search("never closed|match", error.msg) else "an operator or a term is missing"
        raise FeynkacError(f"cannot read {text[:80]!r}: {cause}") from error
    return _convert(tree, leaves, 0)


def _too_deep() -> FeynkacError:
    return FeynkacError(f"the formula is more than {MAX_DEPTH} operations deep; split it into [definitions]")


def _convert(node: ast.expr | None, leaves: list[Expression], depth: int) -> Expression:
    if depth > MAX_DEPTH:
        raise _too_deep()

    def build(operation: str, *children: ast.expr | None) -> Expression:
        arguments = []
        for child in children:
            arguments.append(_convert(child, leaves, depth + 1))
        return Expression(operation, tuple(arguments))

    match node:
        case None:
            return Expression("omitted")
        case ast.Name(id=leaf):
            return leaves[int(leaf.removeprefix("leaf"))]
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return build("negative", operand)
        case ast.UnaryOp(op=ast.UAdd(), operand=operand):
            return _convert(operand, leaves, depth + 1)
        case ast.BinOp(left=left, op=operator, right=right) if type(operator) in _OPERATORS:
            return build(_OPERATORS[type(operator)], left, right)
        case ast.BoolOp(op=connective, values=values):
            return build(_OPERATORS[type(connective)], *values)
        case ast.Compare(left=left, ops=operators, comparators=rest):
            terms = build("list", left, *rest).arguments
            links = [Expression(_OPERATORS[type(op)], terms[i : i + 2]) for i, op in enumerate(operators)]
            if len(links) > 1 and any(inner.operation == "and" for term in terms for inner in term.walk()):
                # The middle terms stand twice in the tree, so nested chains would double it at each level.
                raise FeynkacError("a chain of comparisons cannot hold another; use [definitions]")
            return links[0] if len(links) == 1 else Expression("and", tuple(links))
        case ast.List(elts=items) if items:
            return build("list", *items)
        case ast.Subscript(value=array, slice=index):
            return build("index", array, *(index.elts if isinstance(index, ast.Tuple) else [index]))
        case ast.Slice(lower=lower, upper=upper, step=step):
            return build("slice", lower, upper, step)
        case ast.Call(func=ast.Name() as function, args=arguments, keywords=[]):
            name = _convert(function, leaves, depth).name
            if name == "concatenate" and len(arguments) == 1 and isinstance(arguments[0], ast.List):
                arguments = arguments[0].elts
            _check_call(name, len(arguments))
            return build(name, *arguments)
        case ast.Call():
            raise FeynkacError("only a function's name can be followed by brackets; write * to multiply")
        case ast.Tuple():
            raise FeynkacError("a comma stands outside a list or a call; write lists as [a, b]")
    raise FeynkacError("an empty list or a misplaced operator is not allowed in a formula")


def _check_call(name: str, count: int) -> None:
    if not name:
        raise FeynkacError("a number is followed by brackets; write * to multiply")
    if name not in FUNCTIONS:
        raise FeynkacError(f"unknown function {name}; {suggest(name, FUNCTIONS)}")
    counts = FUNCTIONS[name]
    if count not in counts:
        wanted = " or ".join(map(str, counts)) if len(counts) < 4 else "1 or more"
        raise FeynkacError(f"{name} takes {wanted} argument{'' if wanted == '1' else 's'}, not {count}")
