"""What the C SDK makes of the mistakes that are peculiar to C, through the binary."""

import json

import pytest

from harness import guests


def run(project, *hows, status):
    guests.install(project, "guest-sdk/c/tests/faults")
    sample = project.write("sample.jsonl", "".join(json.dumps({"how": it}) + "\n" for it in hows))
    command = ("plugin", "test", "faults", "--input", str(sample), "--batch-rows", "1")
    return project.weir(*command, status=status).stderr


@pytest.mark.parametrize(
    ("how", "message", "frame"),
    [
        ("assert", 'assertion failed: strcmp(how, "assert") != 0', "misbehave"),
        ("abort", "giving up", "misbehave"),
        ("overflow", "out of bounds", "descend"),
        ("getter", "weir_get_int cannot read the TEXT in 'how'", "misbehave"),
        ("column", "more columns than it writes", "misbehave"),
        (None, "'how' is NULL; ask weir_is_null first", "misbehave"),
    ],
)
def test_a_fault_keeps_its_message_and_its_function(project, how, message, frame):
    reason, _, backtrace = run(project, "deep", how, status=1).partition("row 2 failed: ")[2].partition("\n")
    assert message in reason
    assert frame in backtrace


def test_printing_survives_the_arena_being_freed_and_used_again(project):
    assert run(project, *["print", "allocate"] * 40, status=0).count("printed") == 40
