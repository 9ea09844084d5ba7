"""Reading the YAML files that people edit, and validating them as dataclasses."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from hyperdum_ros.errors import InputError

MAX_BYTES = 4_000_000
MAX_VALUES = 1_000_000  # once the aliases are expanded
CHARACTERS_PER_VALUE = 100  # a long text counts as several values
MAX_PROBLEMS = 8  # in one error message
NO_BREAK_SPACE = "\N{NO-BREAK SPACE}".encode()
UNKNOWN_KEY = "unexpected_keyword_argument"
PLAIN_MESSAGES = {  # by pydantic's error type
    UNKNOWN_KEY: "unknown key",
    "missing": "it is missing",
    "dataclass_type": "it should hold keys with values",
    "tuple_type": "it should be a list",
    "string_type": "it should be text; put it in quotes",
}


def read_yaml(path: Path) -> Any:
    """Return a YAML file's content. Whatever is wrong with the file becomes an `InputError` that names it."""
    try:
        size = path.stat().st_size
        if size > MAX_BYTES:
            raise InputError(f"{path} has {size:,} bytes; the limit is {MAX_BYTES:,}. Is it the right file?")
        with path.open("rb") as file:
            return yaml.load(file, _StrictLoader)
    except yaml.reader.ReaderError as error:
        raise InputError(f"{path} is not UTF-8 text, at position {error.position}. Save it as UTF-8.") from error
    except yaml.YAMLError as error:
        problem = " ".join(str(error).replace(f'in "{path}", ', "at ").split())
        raise InputError(f"{path} is not valid YAML: {problem}.{_hint(path, problem)}") from error
    except RecursionError as error:
        raise InputError(f"{path} nests its values too deeply. Is it the right file?") from error
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error


def _hint(path: Path, problem: str) -> str:
    """Return a sentence about a character that looks like a space and may be the cause, or an empty one."""
    if "'\\t'" in problem:
        return " Put spaces in place of the tab."
    for number, line in enumerate(path.read_bytes().splitlines(), start=1):
        if NO_BREAK_SPACE in line:
            return f" Line {number} has a no-break space, as text copied from a web page may. Type a plain one."
    return ""


class _StrictLoader(yaml.SafeLoader):
    """A safe loader that refuses duplicate keys and alias bombs, and reads numbers as people mean them."""

    def construct_document(self, node: yaml.Node) -> Any:
        _check_tree(node, sizes={})
        return super().construct_document(node)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            # YAML 1.1 would read 1:30 as minutes and seconds, and an angle of 045 as octal.
            if node.tag.endswith((":int", ":float")) and ":" in node.value:
                return node.value
            if node.tag.endswith(":int") and re.fullmatch(r"[-+]?0\d+", node.value):
                return int(node.value)
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError, TypeError) as error:  # such as for the date 2027-13-01
            raise _error_at(node, str(error)) from error


def _check_tree(node: yaml.Node, sizes: dict[yaml.Node, int]) -> int:
    """Refuse duplicate keys and too many values under a node, and return its number of values.

    Aliases count in full, since a few lines of them can expand to billions. `sizes` holds the nodes counted so far.
    """
    if node not in sizes:
        sizes[node] = MAX_VALUES  # so that a node which contains itself goes over the limit
        size = 1
        if isinstance(node, yaml.MappingNode):
            _check_unique_keys(node)
            for key, value in node.value:
                size += _check_tree(key, sizes) + _check_tree(value, sizes)
        elif isinstance(node, yaml.SequenceNode):
            size += sum(_check_tree(item, sizes) for item in node.value)
        else:
            size += len(node.value) // CHARACTERS_PER_VALUE
        sizes[node] = size
    if sizes[node] > MAX_VALUES:
        raise _error_at(node, f"it expands to over {MAX_VALUES:,} values")
    return sizes[node]


def _check_unique_keys(mapping: yaml.MappingNode) -> None:
    """Refuse a duplicate key. PyYAML would let a copied block silently replace the first one."""
    seen = set()
    for key, _ in mapping.value:
        if isinstance(key, yaml.ScalarNode):
            if key.value in seen:
                raise _error_at(key, f"'{key.value}' is given twice")
            seen.add(key.value)


def _error_at(node: yaml.Node, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


def validated[T](kind: type[T], content: Any, path: Path) -> T:
    """Return the content of the file at `path` as the dataclass `kind`, or name the wrong keys in an `InputError`."""
    import pydantic  # only here, so that the engines import on a machine that has little but PyTorch

    try:
        return pydantic.TypeAdapter(kind).validate_python(content)
    except pydantic.ValidationError as error:
        # Missing keys go last, since they are often just the result of a misspelt one.
        problems = sorted(error.errors(), key=lambda problem: problem["type"] == "missing")
        descriptions = [_describe(problem) for problem in problems[:MAX_PROBLEMS]]
        raise InputError(f"{path}: {'; '.join(descriptions)}.") from error


def _describe(problem: Mapping[str, Any]) -> str:
    """Return one of pydantic's errors as "key.path: what is wrong (found value)"."""
    text = PLAIN_MESSAGES.get(problem["type"], problem["msg"].removeprefix("Value error, "))
    if problem["input"] is None and problem["type"] != UNKNOWN_KEY:
        text = "it is empty"
    if isinstance(problem["input"], str | int | float) and problem["type"] != UNKNOWN_KEY:
        text += f" (found {problem['input']!r:.40})"
    key_path = ".".join(map(str, problem["loc"]))
    return f"{key_path}: {text}" if key_path else text


def check_range(name: str, value: float, low: float, high: float) -> None:
    """Raise a `ValueError` for a value out of range. From a dataclass's `__post_init__`, `validated` reports it."""
    if not low <= value <= high:
        raise ValueError(f"{name} has {value}, and must be from {low:,} to {high:,}")
