import pytest

from modelctl.errors import BadInput
from modelctl.tuning.prompts import read_prompts

GOOD = b'{"prompt": "Why?"}\n'


@pytest.fixture
def read(tmp_path):
    def read(content, name="prompts.txt"):
        (tmp_path / name).write_bytes(content)
        return read_prompts(tmp_path / name)

    return read


@pytest.mark.parametrize(
    "content",
    [
        b'{"id": "a", "prompt": "One,\\ntwo", "answer": "0"}',
        b'\xef\xbb\xbf\r\n{"id": "a", "prompt": "One,\\ntwo", "answer": "0", "seed": null}\r\n\r\n',
        b'{"id": "a", "messages": [{"role": "user", "content": "One,\\ntwo"}], "answer": "0"}',
        b'id,prompt,answer\na,"One,\ntwo",0\n',
        b'\xef\xbb\xbfid, Prompt, Answer,\r\na, "One,\r\ntwo", 0,\r\n,,,\r\n',
        b'id;prompt;answer\na;"One,\ntwo";0',
    ],
)
def test_files_as_people_save_them(read, content):
    [prompt] = read(content)
    assert prompt.request == {"messages": [{"role": "user", "content": "One,\ntwo"}]}
    assert (prompt.answer, prompt.kept) == ("0", {"id": "a"})


def test_request_fields_are_sent_and_those_that_tune_sets_are_not(read):
    [prompt] = read(b'{"prompt": "Why?", "seed": 1, "stream": true, "thinking_token_budget": 5}')
    assert set(prompt.request) == {"messages", "seed"}


def test_nan_is_a_missing_answer(read):
    assert read(b'{"prompt": "Why?", "answer": NaN}')[0].answer is None


def test_a_csv_column_is_never_a_request_field(read):
    [prompt] = read(b"prompt,priority\nWhy?,high")
    assert (set(prompt.request), prompt.kept) == ({"messages"}, {"priority": "high"})


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (GOOD + b"\n" + b'{"prompt": ', "line 3: it is not JSON"),
        (GOOD + b"[1]", "line 2: it is not a JSON object"),
        (GOOD + b'{"question": "Why?"}', "line 2: it needs messages"),
        (GOOD + b'{"prompt": "a", "messages": []}', "line 2: it has both"),
        (GOOD + b'{"messages": ["Why?"]}', "line 2: message 1"),
        (GOOD + b'{"prompt": "a", "seed": "1"}', "line 2: seed must be"),
        (GOOD + b'{"prompt": "a", "max_tokens": 0}', "line 2: max_tokens must be"),
        (GOOD + b'{"prompt": "a", "temperature": NaN}', "line 2: it holds NaN"),
        (GOOD + b'{"prompt": "\\ud800"}', "line 2: it holds NaN"),
        (GOOD + b'{"prompt": "caf\xe9"}', "line 2: it is not UTF-8"),
        pytest.param(GOOD + b"[" * 100_000, "line 2: it is nested", id="deep"),
        (b"question,answer\nWhy?,1", "line 1: the header has no column"),
        (b'prompt,answer\n"a\nb",1\nOne, two,3', "line 4: it has 3 cells"),
        (b'prompt,answer\na,1\n"open,2\nb,3', "line 3: unexpected end"),
        (b"prompt;answer\na;1\nb;2,5", "line 3: the answer 2,5 may have a decimal comma"),
        (b'{"messages": [{"role": "assistant", "content": "4"}]}', "line 1: its last message"),
        (b"prompt,answer\n", "holds no prompts"),
    ],
)
def test_a_bad_line_is_named(read, content, said):
    with pytest.raises(BadInput, match=said):
        read(content)
