"""Reads what a run's config says about it: its name, its tags, and whose run it is."""

from collections.abc import Collection, Mapping
from typing import Any

from otel_agents._record.labels import NO_LABELS, Labels


def labels_of(config: Mapping[str, Any], metadata_keys: Collection[str]) -> Labels:
    return NO_LABELS
