"""YAML 1.2 to plain data and back. No tag is ever constructed, so a file cannot name code to run."""

import io
import json
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedSeq
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.scanner import Scanner

from otel_agents._values.document import Path as Place
from otel_agents.testing._golden.case import CaseError

MAX_BYTES = 4_000_000
MAX_DEPTH = 100
MAX_ALIASED = 50_000
_CORE = "tag:yaml.org,2002:"
_AS_TEXT = {f"{_CORE}{name}" for name in ("str", "timestamp", "value", "merge")}
_CONSTRUCTED = {f"{_CORE}{name}" for name in ("null", "bool", "int", "float")}


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise CaseError(f"{path}: a case can be at most {MAX_BYTES // 10**6} MB")
        return data.decode(json.detect_encoding(data))  # YAML has JSON's encodings
    except OSError as error:
        raise CaseError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise CaseError(f"{path}:{line}: this is not UTF-8 text; save the file as UTF-8") from error


class _Scanner(Scanner):
    """Stops at MAX_DEPTH open brackets, since scanning them takes quadratic time."""

    def fetch_flow_collection_start(self, *args: Any, **kwargs: Any) -> None:
        if self.flow_level > MAX_DEPTH:
            raise RecursionError
        super().fetch_flow_collection_start(*args, **kwargs)


def _hint(lines: list[str]) -> str:
    """Points out what pasting from a page or a chat leaves behind, which is hard to see."""
    causes = {"```": "remove the Markdown fence", "\xa0": "replace the no-break space", "\t": "indent with spaces"}
    return next((f"; {cure}" for sign, cure in causes.items() if any(sign in line for line in lines)), "")


class YamlDocument:
    """One document, with the line of each of its values."""

    def __init__(self, text: str, path: Path) -> None:
        self._path = path
        self._yaml = YAML(typ="safe", pure=True)
        self._lines: dict[Place, int] = {}
        self._values_left = len(text) + MAX_ALIASED
        self._yaml.Scanner = _Scanner
        try:
            nodes = [node for node in self._yaml.compose_all(text) if node.tag != f"{_CORE}null"]
        except MarkedYAMLError as error:
            mark = error.problem_mark or error.context_mark
            hint = _hint(text.split("\n")[: mark.line + 1][-2:])
            raise CaseError(f"{path}:{mark.line + 1}: not valid YAML: {error.problem or error.context}{hint}") from None
        except (YAMLError, AssertionError, ValueError, OverflowError) as error:
            raise CaseError(f"{path}: not valid YAML: {str(error).partition(chr(10))[0]}") from None
        except RecursionError:
            raise CaseError(f"{path}: values are nested more than {MAX_DEPTH} deep") from None
        if len(nodes) > 1:
            raise self._error(nodes[1], "a second document begins here, and a file holds one case")
        self.root: Node | None = nodes[0] if nodes else None
        self.data: Any = self._convert(nodes[0], ()) if nodes else None

    def where(self, place: Place) -> str:
        """The file and the line of a value, or of the nearest one around it."""
        known = (self._lines[place[:end]] for end in range(len(place), 0, -1) if place[:end] in self._lines)
        return f"{self._path}:{next(known, 1)}"

    def _error(self, node: Node, problem: str) -> CaseError:
        return CaseError(f"{self._path}:{node.start_mark.line + 1}: {problem}")

    def _convert(self, node: Node, place: Place) -> Any:
        self._values_left -= 1
        if len(place) > MAX_DEPTH:
            raise self._error(node, f"values are nested more than {MAX_DEPTH} deep")
        if self._values_left < 0:
            raise self._error(node, f"with its aliases spelt out, the file grows by more than {MAX_ALIASED} values")
        self._lines.setdefault(place, node.start_mark.line + 1)
        if isinstance(node, SequenceNode) and node.tag == f"{_CORE}seq":
            return [self._convert(item, (*place, index)) for index, item in enumerate(node.value)]
        if isinstance(node, MappingNode) and node.tag == f"{_CORE}map":
            return self._mapping(node, place)
        return self._scalar(node)

    def _scalar(self, node: Node) -> Any:
        if isinstance(node, ScalarNode) and node.tag in _AS_TEXT:
            # JSON spells a character beyond U+FFFF as two escapes.
            return node.value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
        if not (isinstance(node, ScalarNode) and node.tag in _CONSTRUCTED):
            raise self._error(node, f"the tag {str(node.tag).replace(_CORE, '!!')} is not allowed in a case")
        try:
            return self._yaml.constructor.construct_object(node)
        except (ValueError, LookupError):
            raise self._error(node, f"{node.value[:40]!r} is not a valid {str(node.tag)[len(_CORE) :]}") from None

    def _mapping(self, node: MappingNode, place: Place) -> dict[Any, Any]:
        inherited: dict[Any, Any] = {}
        own: dict[Any, Any] = {}
        for key_node, value_node in node.value:
            if not isinstance(key_node, ScalarNode):
                raise self._error(key_node, "a key must be a text or a number")
            if key_node.tag == f"{_CORE}merge":
                merged = self._convert(value_node, (*place, "<<"))
                for base in merged if isinstance(merged, list) else [merged]:
                    if not isinstance(base, dict):
                        raise self._error(key_node, "<< merges mappings only")
                    inherited = {**base, **inherited}
            elif (key := self._scalar(key_node)) in own:
                raise self._error(key_node, f"{key} is given twice")
            else:
                self._lines[*place, key] = key_node.start_mark.line + 1
                own[key] = self._convert(value_node, (*place, key))
        return {**inherited, **own}


def on_one_line(items: Any) -> Any:
    line = CommentedSeq(item if isinstance(item, str) else on_one_line(item) for item in items)
    line.fa.set_flow_style()
    return line


def dump(data: Any) -> str:
    yaml, out = YAML(pure=True), io.StringIO()
    yaml.width = MAX_BYTES
    yaml.representer.ignore_aliases = lambda value: True
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(data, out)
    return out.getvalue()
