"""A recipe: the configuration of a training run, read from TOML. An unlisted flag is off.

Each stage declares its own section, and each kind of member has a section with its name.
"""

import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from pydantic import NonNegativeInt, SerializeAsAny, ValidationError, model_validator

from taxi_eta.system.errors import TaxiEtaError
from taxi_eta_train.baseline.level_forecast import LevelConfig
from taxi_eta_train.coordinates.settings import CoordinateConfig
from taxi_eta_train.curves.settings import CurveConfig
from taxi_eta_train.data.sampling import DataConfig
from taxi_eta_train.ensemble.settings import BlendConfig
from taxi_eta_train.features.columns import find_columns_with_role, get_member_columns
from taxi_eta_train.features.settings import FeatureConfig
from taxi_eta_train.members.kinds import MEMBER_MODULES, get_config_class
from taxi_eta_train.members.member import MemberConfig
from taxi_eta_train.runtime.settings import ConfigSection

RECIPE_DIRECTORY = Path(__file__).parent / "recipes"

_REPLACED_KEYS = {
    "data.green_weight": "data.fleet_weights.green",
    "features.drift_years": "level.rules",
    "student": "curves",
}


class TrainingConfig(ConfigSection):
    name: str
    seed: NonNegativeInt = 0
    data: DataConfig
    features: FeatureConfig
    level: LevelConfig = LevelConfig()
    members: dict[str, SerializeAsAny[MemberConfig]]
    blend: BlendConfig | None = None
    curves: CurveConfig | None = None
    offset: CoordinateConfig = CoordinateConfig()

    @model_validator(mode="after")
    def _reject_ineffective_settings(self) -> Self:
        if not self.features.baseline and (self.curves or self.level != LevelConfig()):
            raise ValueError("with reference, curves and level need features.hierarchy")
        if self.curves and self.features.age:
            raise ValueError("features.age does nothing beside [curves]; use the recipe members")
        if self.blend is None:
            if self.curves is None:
                raise ValueError("the recipe needs a [curves] or a [blend] section")
            return self
        columns = get_member_columns(self.features)
        for name in self.blend.members:
            if name not in self.members:
                raise ValueError(
                    f"blend.weights names {name}, but the recipe has no [{name}] section"
                )
            for setting, role in self.members[name].REQUIRED_ROLES.items():
                is_enabled = getattr(self.members[name], setting)
                if is_enabled and not find_columns_with_role(columns, role):
                    raise ValueError(
                        f"{name}.{setting} does nothing: no feature has the role {role}"
                    )
        if self.blend.occasions and not (self.features.calendar and self.features.own_clock):
            raise ValueError("blend.occasions needs features.calendar, and not features.reference")
        return self


def load_recipe(name: str, overrides: Iterable[str] = ()) -> TrainingConfig:
    """Return the built-in recipe or TOML file `name`, with each line of TOML in `overrides`."""
    try:
        settings = _read_recipe(name)
        for line in overrides:
            settings = _merge_settings(settings, tomllib.loads(line))
    except ValueError as error:
        raise TaxiEtaError(f"recipe {name} or an override is not TOML: {error}") from error
    if "curves" in settings and (member_sections := settings.keys() & {*MEMBER_MODULES, "blend"}):
        raise TaxiEtaError(
            f"recipe {name}: [{min(member_sections)}] does nothing beside [curves]; set "
            "curves.KEY, or use the recipe members or quick"
        )
    members = {
        kind: _validate_section(get_config_class(kind), settings.pop(kind), name, kind)
        for kind in MEMBER_MODULES
        if kind in settings
    }
    return _validate_section(TrainingConfig, settings | {"members": members}, name)


def _read_recipe(name: str) -> dict[str, Any]:
    """Return the settings of `name`, merged into the built-in recipe that its `base` key names."""
    built_in = {path.stem: path for path in RECIPE_DIRECTORY.glob("*.toml")}
    if not (path := built_in.get(name, Path(name))).is_file():
        raise TaxiEtaError(
            f"{name}: no such recipe; use {', '.join(sorted(built_in))} or a TOML file"
        )
    settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    if (base := str(settings.get("base"))) in built_in:
        del settings["base"]
        return _merge_settings(_read_recipe(base), settings)
    return settings


def _validate_section(
    section: type[ConfigSection], settings: Any, recipe: str, *section_path: str
) -> Any:
    try:
        return section.model_validate(settings)
    except ValidationError as error:
        # A misspelled key is reported as both unknown and missing; the first is more useful.
        first = min(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
        setting, cause = ".".join(map(str, (*section_path, *first["loc"]))), first["msg"]
        if setting in _REPLACED_KEYS:
            cause = f"replaced by {_REPLACED_KEYS[setting]}; see CHANGELOG.md"
        elif first["type"] == "extra_forbidden":
            cause = "no such setting"
        parts = f"recipe {recipe}", setting, cause.removeprefix("Value error, ")
        raise TaxiEtaError(": ".join(filter(None, parts))) from error


def _merge_settings(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        is_section = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merge_settings(base[key], value) if is_section else value
    return merged
