import json
from dataclasses import replace

import pyarrow as pa
import pytest

from unsupervised_core.sources.columns.conversations import transcript

QUESTIONS = ["Where is my card?", "How do I change my PIN?", "Is there an age limit?"]
ROWS = [
    {
        "messages": [{"role": "user", "content": it}, {"role": "assistant", "content": "Wait."}],
        "latency_ms": 100 * len(it),
    }
    for it in QUESTIONS
]


@pytest.fixture
def chats(write):
    return write("chats.jsonl", "\n".join(map(json.dumps, ROWS)))


def test_the_text_is_the_transcript_and_the_cell_stays_as_written(read, chats):
    for got in (read(chats), read(chats, text_column="messages"), read(pa.Table.from_pylist(ROWS))):
        assert got["content"] == [f"user: {it}\nassistant: Wait." for it in QUESTIONS]
        assert list(map(json.loads, got["input.messages"])) == [it["messages"] for it in ROWS]


def test_a_store_that_read_the_cells_as_text_keeps_its_hashes(read, chats):
    layout = read(chats).layout
    earlier = replace(layout, columns=(replace(layout.columns[0], is_conversation=False),))
    got = read(chats, earlier, text_column="messages")
    assert got["content"] == got["input.messages"]


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([{"from": "human", "value": "Hi"}, {"from": "gpt", "value": ""}], "human: Hi"),
        ([{"role": "model", "parts": [{"text": "Hi"}, {"text": "there"}]}], "model: Hi there"),
        ([{"role": "user", "content": [{"type": "text", "text": "Hi"}]}], "user: Hi"),
        ([{"role": "bot", "content": None, "tool_calls": [{"name": "f"}]}], 'bot: {"name": "f"}'),
        ([], ""),
        ([{"role": "author", "name": "Ann"}], None),
        ([{"from": 3, "value": "a span"}], None),
        (["Hi"], None),
    ],
)
def test_the_shapes_that_tools_write(messages, expected):
    assert transcript(json.dumps(messages)) == expected


def test_conversations_about_two_images_differ_and_hold_neither():
    first, second = (
        transcript(json.dumps([{"role": "user", "content": [{"image_url": it * 5000}]}]))
        for it in "AB"
    )
    assert first != second
    assert len(first) < 50
