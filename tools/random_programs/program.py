"""The parts of a random program: what `source` writes down and `routes` steps through."""

from dataclasses import dataclass, field
from typing import NamedTuple

PAGE = 0x7000_0000
"""Where runtime.c maps one page, so that a copy can run off its end."""


class Type(NamedTuple):
    spelling: str
    bits: int = 0
    """0 if it is no number. Such a parameter is passed along, but never computed with."""
    is_signed: bool = False

    def convert(self, value):
        """The value after a cast to this type."""
        if self.bits == 1:
            return int(value % 2**64 != 0)
        sign = self.is_signed << (self.bits - 1)
        return (value % 2**self.bits ^ sign) - sign


NUMBERS = [
    Type("flag", 1),
    Type("signed char", 8, True),
    Type("unsigned char", 8),
    Type("short", 16, True),
    Type("unsigned short", 16),
    Type("int", 32, True),
    Type("unsigned", 32),
    Type("long", 64, True),
    Type("word", 64),
    Type("char *", 64),
]
DOUBLE = Type("double")
PAIR = Type("struct pair")
CALLBACK = Type("pointer0")
"""A pointer to a function with the program's first signature."""
PAGE_POINTER = Type("struct page *", 64)


class Signature(NamedTuple):
    parameters: dict[str, Type]
    result: str
    convention: str = ""
    number: int | None = None
    """Names its typedef and its interface, if the program calls it through pointers."""

    @property
    def numbers(self):
        """The names of the parameters that can be computed with."""
        return [name for name, type in self.parameters.items() if type.bits]


class Value(NamedTuple):
    """An expression: `source * factor + offset`, cast to `type`."""

    type: Type
    source: "str | int | Function | None" = None
    """A parameter's name, an index of the volatile inputs, a function's address, or nothing."""
    factor: int = 1
    offset: int = 0


class Assignment(NamedTuple):
    parameter: str
    value: Value


@dataclass(eq=False)
class Call:
    way: str
    """How the callee is reached: one of `generating.WAYS`."""
    signature: Signature
    targets: list["Function"]
    """The route picks one. The first lies nearer to a crash than the caller does."""
    arguments: list[Value]
    sequel: str = "tail"
    """What the caller does afterwards: one of `generating.SEQUELS`."""
    in_try: Assignment | None = None
    """Made between the two calls that may throw."""


@dataclass(eq=False)
class Crash:
    way: str


@dataclass(eq=False)
class Function:
    name: str
    """`fn` or, for a class with one virtual method, `Node`; then two digits."""
    signature: Signature
    unit: str
    attributes: list[str] = field(default_factory=list)
    is_static: bool = False
    has_two_bases: bool = False
    log: str | None = None
    """Whether it logs its arguments by a `store`, by a `call`, or not at all."""
    logs_lines: bool = False
    assignments: list[Assignment] = field(default_factory=list)
    branching: str = "if"
    sites: list[Call | Crash] = field(default_factory=list)
    """The route picks one. Always picking the first leads to a crash."""
    mark: int = 0
    """Stands for it in the log. Twins share their mark, as they do their whole body."""

    @property
    def is_method(self):
        return self.name.startswith("Node")

    @property
    def is_helper(self):
        return "always_inline" in self.attributes

    @property
    def object(self):
        """The name of the one object of a method's class."""
        return f"object{self.name[-2:]}"


@dataclass
class Program:
    is_cxx: bool
    signatures: list[Signature]
    inputs: list[int]
    functions: list[Function]
    """`main` is first."""
    signal_handler: Function | None = None

    @property
    def units(self):
        return sorted({function.unit for function in self.functions})

    def file_of(self, unit):
        return f"{unit}.cc" if self.is_cxx else f"{unit}.c"
