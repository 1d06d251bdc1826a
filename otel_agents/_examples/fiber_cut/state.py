"""The incident's state, and the flaws that a scenario can build into the graph."""

import operator
from dataclasses import dataclass
from typing import Annotated, Literal, TypedDict

REGIONS = {"nyc": "New York", "dal": "Dallas", "lv": "Las Vegas", "sf": "San Francisco"}


class Plan(TypedDict):
    """One region's answer. Amounts are in Gbit/s."""

    action: Literal["shift", "none"]
    #: What it moves to the backbone.
    shift: float
    #: The part of that which must not be trimmed.
    critical: float
    rate_limit: float


def merge_plans(plans: dict[str, Plan], update: dict[str, Plan]) -> dict[str, Plan]:
    return dict(sorted({**plans, **update}.items()))


class Incident(TypedDict, total=False):
    link: str
    #: The backbone's spare capacity.
    headroom: float
    #: The urgent traffic that lost its path, as a share of the headroom.
    demand: float
    #: The regions that have no path left.
    maintenance: list[str]
    seed: int

    impact: Literal["major", "critical"]
    needs: dict[str, float]
    paths: dict[str, float]
    regions: Annotated[dict[str, Plan], merge_plans]
    metrics: Annotated[dict[str, float], operator.or_]
    total_shift: float
    approval: str
    sla_met: bool
    applied: bool


def total_shift(plans: dict[str, Plan]) -> float:
    return round(sum(plan["shift"] for plan in plans.values()), 6)


def idle_regions(plans: dict[str, Plan]) -> list[str]:
    return [region for region in REGIONS if region not in plans or plans[region]["action"] == "none"]


@dataclass(frozen=True)
class Flaws:
    #: The edge after the merge compares each shift with the headroom, and not their sum.
    faulty_edge: bool = False
    #: Dallas reads the backbone's utilisation from an old cache.
    stale_view: bool = False
    #: Every region reports its utilisation under one shared name.
    shared_metric: bool = False
    no_escalation: bool = False
    #: San Francisco's shifted traffic never reaches the backbone.
    black_hole: bool = False
    #: The SLA is checked beside the regions, and not after their merge.
    early_validation: bool = False
    #: San Francisco runs on a newer, bolder model.
    model_upgrade: bool = False
