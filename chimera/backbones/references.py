"""Take a backbone's name apart: `PLACE@REVISION(ARGUMENTS)`, of which only the place is needed."""

import ast
import os
import re
from dataclasses import dataclass, field
from typing import Any

from chimera.data.names import expanded
from chimera.errors import InputError

_ARGUMENTS = re.compile(r"\(\s*(\w+\s*=|\{).*", re.DOTALL)
_OURS = ("pretrained", "num_classes")  # cards give these too, but they are Chimera's to set


@dataclass(frozen=True)
class Reference:
    """A folder, timm's name for a model, or a repository on the hub."""

    place: str
    revision: str | None = None  # a branch, tag or commit
    arguments: dict[str, Any] = field(default_factory=dict)  # for timm

    @classmethod
    def of(cls, text: str) -> "Reference":
        if _exists(text):
            return cls(text)
        call = _ARGUMENTS.search(text)
        place, arguments = (text[: call.start()], _read(call[0])) if call else (text, {})
        if _exists(place):
            return cls(place, None, arguments)
        place, _, revision = re.sub(r"^(hf[-_]hub:|https://huggingface\.co/)", "", place).partition(
            "@"
        )
        return cls(place, revision or None, arguments)

    @property
    def is_plain(self) -> bool:
        return not (self.revision or self.arguments)


def _exists(text: str) -> bool:
    return os.path.exists(expanded(text))  # noqa: PTH110 - unlike pathlib, it takes any text


def _read(call: str) -> dict[str, Any]:
    """Keywords, or one dictionary, as a model's card writes them. They are parsed and never run."""
    try:
        tree: Any = ast.parse(f"model{call}", mode="eval").body
        pairs = [(keyword.arg, keyword.value) for keyword in tree.keywords]
        for entries in tree.args:
            pairs += zip(map(ast.literal_eval, entries.keys), entries.values, strict=True)
        return {str(key): _value(value) for key, value in pairs if key not in _OURS}
    except (SyntaxError, ValueError, AttributeError, TypeError) as error:
        raise InputError(
            f"The arguments {call} cannot be read. Give numbers, text and layers' names, as in "
            "(init_values=1e-5, mlp_layer=SwiGLUPacked)."
        ) from error


def _value(node: ast.expr) -> Any:
    """A layer is kept as its name. Cards write a SwiGLU's ratio as a product."""
    match node:
        case ast.Name(name) | ast.Attribute(_, name):
            return name
        case ast.BinOp(left, ast.Mult(), right):
            return float(_value(left)) * float(_value(right))
    return ast.literal_eval(node)
