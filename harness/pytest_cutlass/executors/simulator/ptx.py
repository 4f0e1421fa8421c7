"""Reads the PTX text that the compiler wrote, as far as its syntax goes. Opcodes stay text."""

import itertools
import re
import struct
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_cutlass.core.shapes import round_up
from pytest_cutlass.executors.simulator.sources import read_sources

SHARED_START = 1024
"""A GPU keeps the shared memory below this offset for itself."""

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/|^\s*\.(?:loc|file)\b[^\n]*", re.DOTALL | re.MULTILINE)
_STATEMENT = re.compile(r"\s*(?:(?P<brace>[{}])|(?P<label>[\w$]+) *:(?!:)|(?P<text>[^;]*);)")
_INSTRUCTION = re.compile(r"(?:@(!?)\s*(\S+)\s+)?([\w:]+(?:\s*\.[\w:]+)*)\s*(.*)", re.DOTALL)
_OPERAND = re.compile(r"\[[^\]]*\]|\{[^}]*\}|[^,\s][^,]*")
_VARIABLE = re.compile(
    r"\.(?P<space>param|shared|local)\s+(?:\.align (?P<alignment>\d+)\s+)?\.[a-z]+(?P<bits>\d+)\s+"
    r"(?:\.ptr[^,)]*\s)?(?P<name>[\w$]+)(?:\[(?P<count>\d*)\])?"
)
_NUMBER = re.compile(r"-?(?:0x[\da-f]+|[1-9]\d*|0)(?=u?$)|0[fd](?P<bits>[\da-f]+)$", re.IGNORECASE)
_PLAIN_LOAD = re.compile(r"ld(matrix)?\.(?!.*(volatile|relaxed|acquire))")
_DECIMAL = re.compile(r"-?\d+\.\d*")


class Register(NamedTuple):
    name: str
    scope: int


class Label(NamedTuple):
    name: str
    scope: int


Value = Register | Label | int
Operand = tuple[Value, ...]
"""One value; several for a vector; for an address its base, its offset and whatever follows."""


class Instruction(NamedTuple):
    opcode: str
    operands: tuple[Operand, ...]
    line: str
    """Where it is, in words."""
    guard: Register | None = None
    guard_value: bool = True


class Variable(NamedTuple):
    offset: int
    size: int


@dataclass
class Segment:
    """The variables of one state space, end to end."""

    end: int = 0
    variables: dict[str, Variable] = field(default_factory=dict)

    def add(self, declaration: re.Match[str]) -> None:
        element, count = int(declaration["bits"]) // 8, declaration["count"]
        offset = round_up(self.end, int(declaration["alignment"] or element))
        size = element if count is None else element * int(count or 0)
        self.variables[declaration["name"]], self.end = Variable(offset, size), offset + size


@dataclass
class Entry:
    instructions: list[Instruction]
    labels: dict[Label, int]
    """The index of the instruction after each."""
    parameters: Segment
    shared: Segment
    """The dynamic memory starts at its end."""
    local: Segment
    cluster: tuple[int, ...]
    """The extents that it was compiled for; empty if the launch gives them."""


def read_entry(module: str, name: str) -> Entry:
    """The kernel of that name. Line numbers are those of `module`."""
    start = module.index(f".entry {name}(")
    opening = module.index("{", start)
    following = re.compile(r"\.entry |\.func |\.section|\Z").search(module, opening)
    assert following
    body = _COMMENT.sub(lambda it: "\n" * it[0].count("\n"), module[opening : following.start()])
    parameters, shared, local = Segment(), Segment(SHARED_START), Segment()
    for each in _VARIABLE.finditer(module, start, opening):
        parameters.add(each)
    outside = re.finditer(r"^(?:\.\w+ )?\.shared [^;]*", module[:start], re.MULTILINE)
    declared = [it for each in outside if (it := _VARIABLE.search(each[0])) and it["name"] in body]
    declared += _VARIABLE.finditer(body)
    for each in sorted(declared, key=lambda it: it["count"] == ""):
        if each["space"] != "param":  # that of a call
            (shared if each["space"] == "shared" else local).add(each)
    required = re.search(r"\.reqnctapercluster ([\d, ]+)", module[start:opening])
    cluster = (*map(int, required[1].split(",")), 1, 1)[:3] if required else ()
    entry = Entry([], {}, parameters, shared, local, cluster)
    sources = read_sources(module, opening, following.start())
    _Reader(entry, sources).read(body, module.count("\n", 0, opening) + 1)
    _drop_dead_loads(entry.instructions)
    return entry


def _drop_dead_loads(instructions: list[Instruction]) -> None:
    """As ptxas does. CUTLASS's sm120 sparse kernels have some that lie outside shared memory."""
    uses = Counter(value for each in instructions for values in each.operands for value in values)
    for index, each in enumerate(instructions):
        if _PLAIN_LOAD.match(each.opcode) and all(uses[it] == 1 for it in each.operands[0]):
            instructions[index] = Instruction("%nothing", (), each.line)


@dataclass
class _Scope:
    """Inline assembly opens scopes, which reuse the names of registers and labels."""

    number: int
    names: dict[str, Operand] = field(default_factory=dict)
    families: set[str] = field(default_factory=set)
    """Such as %r, for the registers %r0 to %r9 of `.reg .b32 %r<10>`."""


class _Reader:
    def __init__(self, entry: Entry, sources: list[str]) -> None:
        self._entry, self._sources = entry, sources
        self._temporaries = itertools.count()

    def read(self, body: str, first_line: int) -> None:
        # A branch may come before its label, so names are looked up only after all are known.
        for text, line, scopes, labels in [*self._statements(body, first_line)]:
            self._entry.labels |= dict.fromkeys(labels, len(self._entry.instructions))
            parts = _INSTRUCTION.match(text)
            assert parts
            negation, guard, words, rest = parts.groups()
            opcode = "".join(words.split())  # inline assembly may say `xor .b32`
            self._line = f"{self._sources[line - first_line]}line {line} of the PTX ({opcode})"
            self._scopes = scopes
            self._is_f64 = opcode.endswith(".f64")
            operands = tuple(self._operand(each.strip()) for each in _OPERAND.findall(rest))
            (register,) = self._values(guard) if guard else (None,)
            assert register is None or isinstance(register, Register)
            instruction = Instruction(opcode, operands, self._line, register, not negation)
            self._entry.instructions.append(instruction)

    def _statements(
        self, body: str, line: int
    ) -> Iterator[tuple[str, int, tuple[_Scope, ...], list[Label]]]:
        """Each instruction, with its line, its scopes from the innermost, and its labels."""
        scopes: tuple[_Scope, ...] = ()
        labels: list[Label] = []
        counted = 0
        for number, match in enumerate(_STATEMENT.finditer(body)):
            if match["brace"] == "{":
                scopes = _Scope(number), *scopes
            elif match["brace"]:
                if not (scopes := scopes[1:]):
                    break
            elif name := match["label"]:
                labels.append(Label(name, scopes[0].number))
                scopes[0].names[name] = (labels[-1],)
            elif (text := match["text"]).startswith(".reg"):
                _declare(scopes[0], text)
            elif text.startswith(".branchtargets"):
                table, targets = labels.pop(), re.findall(r"[\s,]([\w$]+)", text)
                scopes[0].names[table.name] = tuple(Label(each, table.scope) for each in targets)
            elif text and not text.startswith("."):
                line += body.count("\n", counted, counted := match.start("text"))
                yield text, line, scopes, labels
                labels = []
        yield "ret", line, (), labels

    def _operand(self, text: str) -> Operand:
        parts = re.findall(r"[^\[\]{},|\s]+", re.sub(r"\s*\+\s*", "+", text))
        if text[0] == "[":
            base, _, offset = parts[0].partition("+")
            parts[:1] = base, offset or "0"
        return tuple(value for part in parts for value in self._values(part))

    def _values(self, text: str) -> Operand:
        """What is neither a register nor a number becomes an instruction that computes it."""
        for scope in self._scopes:
            if text in scope.names:
                return scope.names[text]
            if text[-1].isdigit() and text.rstrip("0123456789") in scope.families:
                return (Register(text, scope.number),)
        if number := _NUMBER.match(text):
            return (int(number["bits"], 16) if number["bits"] else int(number[0], 0) % 2**64,)
        if _DECIMAL.fullmatch(text):
            return (int.from_bytes(struct.pack(">d" if self._is_f64 else ">f", float(text))),)
        for segment in self._entry.parameters, self._entry.local:
            if text in segment.variables:
                return (segment.variables[text].offset,)
        result, sources = (Register("", next(self._temporaries)),), []
        if text in self._entry.shared.variables:
            text, sources = "%shared", [(self._entry.shared.variables[text].offset,)]
        elif text[0] == "!":
            text, sources = "not.pred", [self._values(text[1:])]  # type: ignore[list-item]
        if text != "_":
            self._entry.instructions.append(Instruction(text, (result, *sources), self._line))
        return result


def _declare(scope: _Scope, text: str) -> None:
    """A .b128 register is a vector of two."""
    for name, count in re.findall(r"[\s,](%?[\w$]+)(<\d+>)?", text):
        if count:
            scope.families.add(name)
        else:
            halves = (name, f"{name}.high") if ".b128" in text else (name,)
            scope.names[name] = tuple(Register(each, scope.number) for each in halves)
