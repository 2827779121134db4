"""The baseline's feature flags, which a recipe sets in its `features` section."""

from taxi_eta_train.runtime.settings import ConfigSection


class BaselineConfig(ConfigSection):
    calendar: bool = False  # holiday terms in the season, and calendar features
    hierarchy: bool = False  # shrink pair means toward their groups
    neighbours: bool = False  # include nearby pairs among those groups
    overhead_pace: bool = False  # a distance prior that is linear in miles, per route type
    holiday_effects: bool = False  # holiday effects per route type
    recent_pace: bool = False  # trailing means of the daily pace, as features
    restore_empty_days: bool = False  # count days without trips in those trailing windows
    local_levels: bool = False  # trends per region, area and week segment
    passengers: bool = False  # an effect of the passenger count
    robust_routes: bool = False  # exclude trips with an impossible speed or an extreme detour
