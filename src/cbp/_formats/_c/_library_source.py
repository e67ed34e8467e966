"""Copies definitions from the C core's templates, so that standalone code has the same formulas.

A definition is a top-level declaration, macro or conditional group, with the comment above it. C
declares a name before its use, so the first definition that mentions a name is the one that has it.
"""

import functools
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from cbp._info import get_include

__all__ = ["collect_definitions", "rename_identifiers"]

# In the order of their dependencies.
_LIBRARY_HEADERS = (
    "base/compiler.h",
    "base/types.h",
    "plan/descriptors.h",
    "simd/vector.h",
    "simd/math.h",
    "nn/activations.h",
    "nn/output_functions.h",
)
_ROW_KERNELS = Path(__file__).with_name("row_kernels.h")
_COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)
_CONDITIONAL = re.compile(r"#(if|ifdef|ifndef|elif|else|endif)\b ?(.*)")
_INCLUDE_GUARD = re.compile(r"^#ifndef (\w+_H)\n#define \1\n(.*)#endif\n", re.DOTALL | re.MULTILINE)
# CBP_ONE_LANE is the user's switch, so it keeps its name.
_IDENTIFIER = re.compile(r"\bK\((\w+)\)|\b(?:CBP|cbp)_(?!ONE_LANE)(\w+)|\b(vec|LANES)\b")


def collect_definitions(prelude: str, code: str, bits: int) -> str:
    """Return the definitions that `code` needs, directly or not, apart from those in `prelude`."""
    definitions = _load_definitions(bits)
    owners: dict[str, int] = {}
    for index, definition in enumerate(definitions):
        for name in _find_identifiers(definition):
            owners.setdefault(name, index)
    predefined = _find_identifiers(prelude) | {"CBP_BITS"}
    selected: set[int] = set()
    pending = [code]
    while pending:
        names = _find_identifiers(pending.pop()) - predefined
        indices = {owners[name] for name in names if name in owners} - selected
        selected |= indices
        pending += [definitions[index] for index in indices]
    return "\n".join(definitions[index] for index in sorted(selected))


def rename_identifiers(source: str, prefix: str, bits: int) -> str:
    """Instantiate template code for a float width, with `prefix` in place of cbp's namespace."""
    source = re.sub(r"\breal\b", "float" if bits == 32 else "double", source)
    source = re.sub(r"\bCBP_BITS\b", str(bits), source)
    return _IDENTIFIER.sub(lambda match: f"{prefix}_{match[match.lastindex or 0]}", source)


def _find_identifiers(source: str) -> set[str]:
    return {match[0] for match in _IDENTIFIER.finditer(_COMMENT.sub("", source))}


@functools.cache
def _load_definitions(bits: int) -> tuple[str, ...]:
    # One row of a small network does not fill AVX-512's vectors.
    conditions = {"CBP_BITS == 32": bits == 32, "CBP_VECTOR_BYTES == 64": False}
    paths = [*(Path(get_include(), "cbp", name) for name in _LIBRARY_HEADERS), _ROW_KERNELS]
    source = "\n".join(_INCLUDE_GUARD.sub(r"\2", path.read_text("ascii")) for path in paths)
    return tuple(_split_definitions(_resolve_conditionals(source.splitlines(), conditions)))


def _resolve_conditionals(lines: Iterable[str], conditions: Mapping[str, bool]) -> Iterator[str]:
    """Keep only the taken branch of each `#if` whose expression is in `conditions`."""
    states: list[str] = []  # of the open groups: "unresolved", "searching", "taken" or "finished"
    for line in lines:
        directive, expression = match.groups() if (match := _CONDITIONAL.match(line)) else ("", "")
        if directive == "elif" and states[-1] == "searching":
            states.pop()
            directive, line = "if", f"#if {expression}"
        if directive.startswith("if"):
            is_true = conditions.get(expression)
            states.append("unresolved" if is_true is None else "taken" if is_true else "searching")
        elif directive in ("elif", "else") and states[-1] != "unresolved":
            states[-1] = "taken" if states[-1] == "searching" else "finished"
        if {*states} <= {"unresolved", "taken"} and (not directive or states[-1] == "unresolved"):
            yield line
        if directive == "endif":
            states.pop()


def _split_definitions(lines: Iterable[str]) -> Iterator[str]:
    text = ""
    for line in lines:
        text += f"{line}\n"
        code = _COMMENT.sub("", text).strip()
        is_open = (
            "/*" in code
            or code.count("{") > code.count("}")
            or code.count("#if") > code.count("#endif")
            or line.endswith("\\")
        )
        if not code and not line:  # a comment that belongs to no definition
            text = ""
        elif code and not is_open and (code.startswith("#") or code.endswith((";", "}"))):
            yield text
            text = ""
