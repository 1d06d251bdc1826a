"""Every setting. Each is an argument of `instrument()` and an OTEL_AGENTS_* variable."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from otel_agents import _semconv as semconv

PREFIX = "OTEL_AGENTS_"


class ConfigurationError(ValueError):
    """A setting has a value that cannot be used."""


def _split(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith("["):
        return json.loads(value)
    return [part.strip() for part in value.split(",") if part.strip()]


def _read_json(value: Any) -> Any:
    """JSON text, or the path of a file of it."""
    if not isinstance(value, str | os.PathLike):
        return value
    try:
        is_json = isinstance(value, str) and value.lstrip().startswith(("{", "["))
        return json.loads(str(value) if is_json else Path(value).expanduser().read_bytes())
    except OSError as error:
        raise ValueError(f"it is neither a JSON object nor a file that can be read ({error.strerror})") from None
    except ValueError as error:
        raise ValueError(f"it is not valid JSON ({error})") from None


_List = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split)]
_Rate = Annotated[float, Field(ge=0, allow_inf_nan=False, strict=True)]


class Price(BaseModel):
    """US dollars for a million tokens."""

    model_config = ConfigDict(frozen=True)

    input: _Rate
    output: _Rate
    cache_read: _Rate | None = None
    cache_write: _Rate | None = None
    cache_write_1h: _Rate | None = None

    @model_validator(mode="before")
    @classmethod
    def _known_rates(cls, rates: Any) -> Any:
        if not (isinstance(rates, Mapping) and rates.keys() <= cls.model_fields.keys()):
            raise ValueError(f"a price maps {', '.join(cls.model_fields)} to US dollars for a million tokens")
        return rates


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True, frozen=True)

    disabled: bool = False
    report_only: bool = False
    strict: bool = False
    invariants: _List = ()
    capture: Literal["values", "shape"] = "values"
    redact: _List = ()
    metadata_keys: _List = ()
    ignore_hazards: _List = ()
    max_string_length: int = Field(16_384, ge=64)
    max_event_size: int = Field(1_000_000, ge=4096)
    max_prompt_size: int = Field(50_000, ge=4096)
    full_state_every: int = Field(1, ge=1, le=semconv.MAX_RUNS_BETWEEN_STATES)
    store: Path = Path(".otel-agents")
    #: 0 keeps runs in the store for ever.
    retention_days: float = Field(30, ge=0)
    retention_action: Literal["archive", "delete"] = "archive"
    model_spans: bool = True
    prices: Annotated[dict[str, Price], NoDecode, BeforeValidator(_read_json)] = {}
    #: 0 reports no run before it ends, and counts none as stuck.
    progress_after: float = Field(1.0, ge=0, allow_inf_nan=False)
    stuck_after: float = Field(300.0, gt=0)
    exit_timeout: float = Field(3.0, ge=0)

    @field_validator("redact")
    @classmethod
    def _whole_paths(cls, paths: tuple[str, ...]) -> tuple[str, ...]:
        for path in paths:
            if "" in (path.split("/")[1:] if path.startswith("/") else path.split(".")):
                raise ValueError(f"{path!r} has an empty part; write it like 'customer.ssn' or 'users.*.email'")
        return paths

    @field_validator("ignore_hazards")
    @classmethod
    def _known_hazards(cls, entries: tuple[str, ...]) -> tuple[str, ...]:
        for entry in entries:
            if entry.partition(":")[0] not in semconv.HAZARD_KINDS:
                raise ValueError(f"{entry!r} is not KIND or KIND:KEY; the kinds are {', '.join(semconv.HAZARD_KINDS)}")
        return entries


def load_settings(**arguments: Any) -> Settings:
    """Arguments win over variables, except that "off" and "report only" can always be switched on from outside."""
    try:
        settings = Settings(**arguments)
        if arguments.keys() & {"disabled", "report_only"}:
            outside = Settings(**{k: v for k, v in arguments.items() if k not in ("disabled", "report_only")})
            switches = {name: True for name in ("disabled", "report_only") if getattr(outside, name)}
            settings = settings.model_copy(update=switches)
    except ValidationError as error:
        problems = (_describe(problem["loc"], problem["msg"], problem["input"]) for problem in error.errors())
        raise ConfigurationError(f"bad otel-agents setting {'; '.join(problems)}") from None
    return settings


def _describe(place: tuple[int | str, ...], message: str, value: Any) -> str:
    name, within = str(place[0]), "".join(f"[{key!r}]" for key in place[1:] if isinstance(key, str))
    return f"{name}{within} ({PREFIX}{name.upper()}): {message}, got {value!r}"
