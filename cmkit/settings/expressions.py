"""Checks a signal's `expr`, so that nothing but arithmetic on signals reaches numexpr."""

import ast
import re
from functools import lru_cache
from typing import NamedTuple

from cmkit.errors import suggestion

LONGEST, MOST_INPUTS, DEEPEST = 1000, 30, 50
FUNCTIONS = {
    **dict.fromkeys(("abs", "sqrt", "exp", "log", "log10", "sin", "cos", "tan"), 1),
    "min": 2,
    "max": 2,
    "where": 3,
}
"""With the number of arguments that each takes."""
_ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**", ast.Mod: "%"}
_COMPARISONS = {
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
}


class Expression(NamedTuple):
    inputs: tuple[str, ...]
    """The signals that it names."""
    numbers: tuple[float, ...]
    program: str
    """For numexpr, with `x0`, `x1` for the inputs and `k0`, `k1` for the numbers.

    No text of the user's is in it. With numbers as variables, Python computes none of it.
    """


@lru_cache(maxsize=1024)
def parse(text: str) -> Expression:
    """Raises ValueError. A signal whose name is not one word stands in backquotes."""
    if len(text) > LONGEST:
        raise ValueError(f"an expression may have at most {LONGEST} characters")
    quoted = re.findall("`([^`]*)`", text)
    plain = re.sub("`([^`]*)`", lambda name: f" _quoted{quoted.index(name[1])} ", text)
    try:
        tree = ast.parse(" ".join(plain.split()), mode="eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise ValueError(
            f"{text!r} is not arithmetic; put a name with spaces or signs in `backquotes`"
        ) from None
    writer = _Writer({f"_quoted{place}": name for place, name in enumerate(quoted)})
    program = writer.write(tree.body, 0)
    if not 0 < len(writer.inputs) <= len(writer.inputs) + len(writer.numbers) <= MOST_INPUTS:
        raise ValueError(f"it must name a signal, and at most {MOST_INPUTS} signals and numbers")
    return Expression(tuple(writer.inputs), tuple(writer.numbers), program)


class _Writer:
    """Every part is a number; a comparison is 1 or 0."""

    def __init__(self, quoted: dict[str, str]) -> None:
        self._quoted = quoted
        self.inputs: dict[str, int] = {}
        self.numbers: dict[float, int] = {}

    def write(self, node: ast.expr, depth: int) -> str:
        if depth > DEEPEST:
            raise ValueError(f"it has more than {DEEPEST} steps within each other")

        def part(child: ast.expr) -> str:
            return self.write(child, depth + 1)

        match node:
            case ast.Name(name):
                return f"x{self.inputs.setdefault(self._quoted.get(name, name), len(self.inputs))}"
            case ast.Constant(int() | float() as number) if abs(number) < 1e300:
                return f"k{self.numbers.setdefault(float(number), len(self.numbers))}"
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                return f"(-{part(operand)})" if isinstance(sign, ast.USub) else part(operand)
            case ast.UnaryOp(ast.Not(), operand):
                return _truth(f"{part(operand)} == 0")
            case ast.BinOp(left, sign, right) if type(sign) in _ARITHMETIC:
                return f"({part(left)} {_ARITHMETIC[type(sign)]} {part(right)})"
            case ast.BinOp(_, ast.BitXor()):
                raise ValueError("write a power as x**2")
            case ast.Compare(left, [sign], [right]) if type(sign) in _COMPARISONS:
                return _truth(f"{part(left)} {_COMPARISONS[type(sign)]} {part(right)}")
            case ast.BoolOp(sign, terms):
                joint = " & " if isinstance(sign, ast.And) else " | "
                return _truth(joint.join(f"({part(term)} != 0)" for term in terms))
            case ast.Call(ast.Name(name), arguments, []):
                return _call(name, [part(argument) for argument in arguments])
        raise ValueError(
            f"{ast.unparse(node)[:60]!r} is not allowed; use signals, numbers, + - * / ** %, one "
            f"comparison at a time, and, or, not, and {', '.join(FUNCTIONS)}"
        )


def _truth(condition: str) -> str:
    return f"where({condition}, 1.0, 0.0)"


def _call(name: str, arguments: list[str]) -> str:
    if name not in FUNCTIONS:
        raise ValueError(f"no function is named {name!r}{suggestion(name, FUNCTIONS)}")
    if len(arguments) != FUNCTIONS[name]:
        raise ValueError(f"{name} takes {FUNCTIONS[name]} in its brackets, not {len(arguments)}")
    if name == "where":
        arguments[0] += " != 0"
    spelled = {"min": "minimum", "max": "maximum"}.get(name, name)
    return f"{spelled}({', '.join(arguments)})"
