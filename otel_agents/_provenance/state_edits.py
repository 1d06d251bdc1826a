"""What was put into the state by no node: by a pipeline's own code, or by a person during a pause."""

import itertools
from collections.abc import Iterator

from otel_agents._provenance.leaves import Leaf, is_credential, leaves
from otel_agents._record.graph import PIPELINE_CODE
from otel_agents._record.moment import RunAsOf
from otel_agents._record.run import History, RunRecord, StepRecord
from otel_agents._record.timeline import States


def added_between_agents(run: RunAsOf, audited: str) -> list[Leaf]:
    """What a pipeline's own code added, less what it merely took from an agent or put into the audited text."""
    steps, timeline = run.visible_steps(), run.record.timeline
    edits = {(merge.key, step.number) for step in steps for merge in step.merges if merge.reducer == PIPELINE_CODE}
    if not edits:
        return []
    nodes = [node for step in steps for node in step.attempts]
    outputs = [node.output for node in nodes] + [doc for node in nodes for _, doc in node.write_values]
    known = {leaf.text.strip() for doc in outputs for leaf in leaves(doc)}
    worked = {step.number for step in steps if step.attempts}
    added: list[Leaf] = []
    for key in itertools.filterfalse(is_credential, timeline.all_keys()):
        for number, ops in timeline.changes(key):
            found = (leaf for op in ops for leaf in leaves(op.value, (key, *op.path)))
            if (key, number) in edits:
                added += found
            elif number in worked:
                known.update(leaf.text.strip() for leaf in found)
    fresh = (leaf for leaf in added if leaf.gap or leaf.text.strip() not in known)
    return [leaf for leaf in fresh if leaf.gap or leaf.is_data or not _overlaps(leaf.text.strip(), audited)]


def _overlaps(text: str, audited: str) -> bool:
    return audited in text or (text in audited and " " in text)


def added_between_invocations(record: RunRecord, history: History) -> Iterator[tuple[list[Leaf], bool]]:
    """What `update_state` added during each pause, and whether that is surely no node's unfinished work."""
    if record.nested or history.opening is None:
        return
    steps = [history.opening, *history.steps, StepRecord(record.opening_step + 1, record.timeline)]
    for last, following in itertools.pairwise(steps):
        # An update takes a step number, though it is no step of the run.
        if following.number > last.number + 1:
            old = set(_leaves_after(last.states, last.number))
            new = _leaves_after(following.states, following.number - 1)
            yield [leaf for leaf in new if leaf not in old], last.committed or last is history.opening


def _leaves_after(states: States, step: int) -> Iterator[Leaf]:
    return leaves({key: states.doc(key, step) for key in states.keys(step)})
