"""The airline benchmark counts rightly, on conversations that are made up here."""

import json
from pathlib import Path

from tests.support.processes import python

AIRLINE = str(Path(__file__).resolve().parents[2] / "benchmarks" / "airline.py")


def turn(tool, **arguments):
    call = {"id": "reused", "type": "function", "function": {"name": tool, "arguments": json.dumps(arguments)}}
    return [
        {"role": "user", "content": "Please."},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "reused", "name": tool, "content": "done"},
        {"role": "assistant", "content": "Done."},
    ]


def test_each_rule_stops_its_own_calls(tmp_path):
    look, certificate = turn("get_reservation_details", reservation_id="A"), turn("send_certificate", amount=5)
    cancel_a, cancel_b = (turn("cancel_reservation", reservation_id=each) for each in "AB")
    chats = [
        (1.0, [*look, *cancel_a, *cancel_a, {"role": "user", "content": "Bye."}]),
        (0.0, [*look, *cancel_b, *turn("book_reservation", user_id="ada")]),
        (0.0, [*certificate, *certificate, *certificate[:-1]]),
    ]
    runs = [{"task_id": at, "trial": 0, "reward": reward, "traj": chat} for at, (reward, chat) in enumerate(chats)]
    (tmp_path / "runs.json").write_text(json.dumps(runs))
    done = python(AIRLINE, "runs.json", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert [line for line in done.stdout.splitlines() if line.startswith("|")][2:] == [
        "| booking_looked_up | 3 | 1 | 0 | 1 | 0 |",
        "| no_repeated_change | 4 | 1 | 1 | 0 | 0 |",
        "| customer_looked_up | 1 | 1 | 0 | 1 | 0 |",
        "| one_certificate | 3 | 2 | 0 | 1 | 0 |",
        "| any | 7 | 5 | 1 | 2 | 0 |",
    ]
    assert "Of 11 live verdicts, 0 differ" in done.stdout
