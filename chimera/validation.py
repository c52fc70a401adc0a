"""Read a TOML file of settings, and check values against their model."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field, ValidationError

from chimera.errors import InputError

Model = TypeVar("Model", bound=BaseModel)
Seed = Annotated[int, Field(ge=0, lt=2**63)]


def lowered(choice: Any) -> Any:
    return choice.lower() if isinstance(choice, str) else choice


def read_toml(path: Path | None) -> dict[str, Any]:
    try:
        stored = tomllib.loads(path.read_text(encoding="utf-8-sig")) if path else {}
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"{path} cannot be read as TOML: {error}.") from error
    return {key.lower().replace("-", "_"): value for key, value in stored.items()}


def validated(model: type[Model], given: dict[str, Any], page: str) -> Model:
    """Validate settings, or refuse them plainly. `page` is where they are listed."""
    try:
        return model.model_validate(given)
    except ValidationError as error:
        problem = error.errors()[0]
        reason, name = problem["msg"].removeprefix("Value error, "), (*problem["loc"], None)[0]
        if name is None:
            raise InputError(f"The settings conflict: {reason}.") from error
        if problem["type"] == "extra_forbidden":
            raise InputError(f"There is no setting {name!r}. {page} lists them all.") from error
        raise InputError(f"Bad value {problem['input']!r} for {name}: {reason}.") from error
