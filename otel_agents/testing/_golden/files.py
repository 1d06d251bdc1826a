"""Finds, reads and writes golden files."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from ruamel.yaml.nodes import MappingNode, ScalarNode

from otel_agents._values.diff import differ
from otel_agents._values.document import Path as Place
from otel_agents.testing._golden.case import VERSION, Case, CaseError, Config, EarlierCall, Expect, Offline, Past
from otel_agents.testing._golden.yaml_text import MAX_BYTES, YamlDocument, dump, on_one_line, read_text
from otel_agents.testing._graphs import nearest
from otel_agents.testing.faults import Fault

SUFFIXES = (".yaml", ".yml")
_SECTIONS: dict[object, type[BaseModel]] = {
    "expect": Expect,
    "config": Config,
    "faults": Fault,
    "offline": Offline,
    "earlier_turns": Past,
}


@dataclass(frozen=True, eq=False)
class CaseFile:
    path: Path
    case: Case
    parsed: YamlDocument

    @property
    def name(self) -> str:
        return self.case.name or self.path.stem

    def error(self, place: Place, problem: str) -> CaseError:
        return CaseError(f"{self.parsed.where(place)}: {dotted(place)}: {problem}")


def dotted(place: Place) -> str:
    return ".".join(map(str, place))


def _is_case_file(path: Path, folder: Path) -> bool:
    hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
    return path.suffix.lower() in SUFFIXES and not hidden and not path.is_dir()


def beside(case_path: Path, suffix: str) -> Path:
    """The case's file with this suffix, in whatever letter case it was saved."""
    path = case_path.with_suffix(suffix)
    with contextlib.suppress(OSError):
        files = [] if path.exists() else list(path.parent.iterdir())
        # Where letter case tells two cases apart, each has only the files that are spelt as it is.
        taken = {it.stem for it in files if it.suffix.lower() in SUFFIXES} - {case_path.stem}
        found = (it for it in files if it.name.lower() == path.name.lower() and it.name[: -len(suffix)] not in taken)
        return min(found, default=path)
    return path


def find_cases(places: Iterable[Path]) -> list[Path]:
    found: dict[Path, Path] = {}
    for place in places:
        if not place.exists():
            raise CaseError(f"there is no file or folder {place}")
        paths = sorted(path for path in place.rglob("*") if _is_case_file(path, place)) if place.is_dir() else [place]
        if not paths:
            raise CaseError(f"there are no cases in {place}: a case is a .yaml file, as `otel-agents golden add` makes")
        found.update((path.resolve(), path) for path in paths)
    return list(found.values())


def load_case(path: Path) -> CaseFile:
    return parse_case(read_text(path), path)


def parse_case(text: str, path: Path) -> CaseFile:
    parsed = YamlDocument(text, path)
    if not isinstance(parsed.data, dict):
        what = "is empty" if parsed.data is None else "is not a mapping"
        raise CaseError(f"{path}:1: the file {what}; a case needs at least `input:`")
    version = parsed.data.get("version")
    if type(version) is int and version > VERSION:
        where = parsed.where(("version",))
        raise CaseError(f"{where}: this release reads cases up to version {VERSION}; upgrade otel-agents")
    try:
        return CaseFile(path, Case.model_validate(parsed.data), parsed)
    except ValidationError as error:
        # A misspelt field is also reported as a missing one, and the misspelling is the more useful.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise CaseError(f"{parsed.where(first['loc'])}: {dotted(first['loc'])}: {_problem(first)}") from None


def _problem(found: Any) -> str:
    place = found["loc"]
    if found["type"] == "extra_forbidden":
        section = _SECTIONS[place[0]] if len(place) > 1 else Case
        fields = (EarlierCall if section is Past and len(place) > 2 else section).model_fields
        return f"no such field{nearest(str(place[-1]).lower(), fields) or '; the fields are ' + ', '.join(fields)}"
    if found["type"] == "missing":
        return "this field is required"
    if found["type"] == "model_type":
        return "should be a mapping"
    return str(found["msg"]).removeprefix("Value error, ").removeprefix("Input ")


def save_case(fields: dict[str, Any], path: Path, *, overwrite: bool = False) -> None:
    """`fields` are a case's, as plain data. Those that are empty are left out."""
    given = {"version": VERSION, **fields}
    data = {name: given[name] for name in Case.model_fields if given.get(name) not in (None, [], {}) or name == "input"}
    shown = dict(data)
    if "baseline" in data:
        shown["baseline"] = on_one_line(data["baseline"])
    if "expect" in data:
        shown["expect"] = {name: on_one_line(v) if isinstance(v, list) else v for name, v in data["expect"].items()}
    text = dump(shown)
    if len(text.encode(errors="replace")) > MAX_BYTES:
        raise CaseError(f"the case would be over {MAX_BYTES // 10**6} MB; leave out what it does not need, with --omit")
    if not _reads_as(text, path, data):
        text = json.dumps(data, indent=2) + "\n"  # JSON is valid YAML, and reads back exactly
    parse_case(text, path)
    if path.exists() and not overwrite:
        raise CaseError(f"{path} exists; choose another name, or pass --force")
    write_file(path, text.encode())


def _reads_as(text: str, path: Path, data: Any) -> bool:
    try:
        return not differ(YamlDocument(text, path).data, data)
    except CaseError:
        return False


def set_baseline(file: CaseFile, steps: Sequence[Sequence[str]]) -> None:
    """Edits only the baseline in the file's text, so that comments and layout stay as they are."""
    text, baseline = read_text(file.path), [list(step) for step in steps]
    before = parse_case(text, file.path).parsed
    root = before.root
    assert isinstance(root, MappingNode)
    line = json.dumps(baseline) if root.flow_style else dump({"x": on_one_line(baseline)})[2:].strip()
    newline = "\r\n" if "\r\n" in text else "\n"
    key, value = next((pair for pair in root.value if pair[0].value == "baseline"), root.value[0])
    if key.value == "baseline":
        while not (isinstance(value, ScalarNode) or value.flow_style):
            value = value.value[-1]
        is_empty = value.start_mark.index == value.end_mark.index
        end = text.index(":", key.end_mark.index) + 1 if is_empty else value.end_mark.index
        text = f"{text[: key.end_mark.index]}: {line}{text[end:]}"
    elif root.flow_style:
        text = f'{text[: key.start_mark.index]}"baseline": {line}, {text[key.start_mark.index :]}'
    else:
        end = text.rfind("\n", 0, root.end_mark.index) + 1 if root.end_mark.index < len(text) else len(text)
        head = text[:end] if text[:end].endswith("\n") else text[:end] + newline
        text = f"{head}{' ' * key.start_mark.column}baseline: {line}{newline}{text[end:]}"
    if not _reads_as(text, file.path, {**before.data, "baseline": baseline}):
        raise CaseError(f"cannot update the baseline in {file.path}; set it to {line}")
    write_file(file.path, text.encode(json.detect_encoding(file.path.read_bytes())))


def write_file(path: Path, data: bytes) -> None:
    """Replaces the file in one step, so that a failure leaves the old one."""
    target = path.resolve()
    temporary = target.with_name(f".{target.name}.{os.getpid()}.tmp")
    try:
        if path.exists() and not path.is_file():  # such as /dev/stdout
            path.write_bytes(data)
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary.write_bytes(data)
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
    except OSError as error:
        with contextlib.suppress(OSError):
            temporary.unlink()
        raise CaseError(f"cannot write {path}: {error.strerror}") from error
