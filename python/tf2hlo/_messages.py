"""The library's messages, with Python's keywords in place of the command's flags."""

import re

# Text in backticks is a user's own name or a whole command, and stays as it is.
_QUOTED = re.compile(r"(`[^`]*`)")
_SHAPES = re.compile(r"--shape \S+=[\dx]+( --shape \S+=[\dx]+)*")
_FLAG = re.compile(r"(?<![\w/-])--([a-z][a-z\d-]*)(?: (\d+\b|[A-Z]{4,}\b|stablehlo\b|tensorflow\b))?")
_KEYWORDS = {"shape": "shapes", "range": "ranges"}


def _shapes(flags: re.Match[str]) -> str:
    pairs = (flag.rpartition("=") for flag in flags[0].removeprefix("--shape ").split(" --shape "))
    return f"shapes={ {name: [int(size) for size in sizes.split('x')] for name, _, sizes in pairs}!r}"


def _keyword(flag: re.Match[str]) -> str:
    name, value = _KEYWORDS.get(flag[1], flag[1].replace("-", "_")), flag[2] or "ANY"
    return f"{name}={value if value.isdigit() else '...' if value.isupper() else repr(value)}"


def respelled(message: str) -> str:
    parts = _QUOTED.split(message)
    parts[::2] = (_FLAG.sub(_keyword, _SHAPES.sub(_shapes, part)) for part in parts[::2])
    return "".join(parts)
