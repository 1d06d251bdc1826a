"""Makes the ids of traces and spans."""

import secrets

from opentelemetry.sdk.trace.id_generator import RandomIdGenerator


class UnseededIds(RandomIdGenerator):
    """The SDK draws from `random`. In an app that seeds it, ids would repeat, and the app's own draws would change."""

    def generate_span_id(self) -> int:
        return secrets.randbits(64) or 1

    def generate_trace_id(self) -> int:
        return secrets.randbits(128) or 1
