import json
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hami_operator.documents import read_documents, read_mapping, yaml_text
from hami_operator.formats import FormatError
from hami_operator.sandbox import binaries

HEAD = "apiVersion: x/v1\nkind: T\nmetadata: {name: a}\n"
WORDS = """= 12:30 030 08 0o17 0x1F 0X1f 0b11 -0b11 1_000 1__0 _1 1_ 1e3 1E+3 1. .5 +.5 ._5 1.10 -0
    +1 1_0.5 09.5 1e999 0x 1e 2024-13-45 2024-01-02 2024-01-02T03:04:05Z yes No on OFF y N yEs tRue
    ~ null Null nUll << 500000u"""
AS_JSON = {
    "apiVersion": "x/v1",
    "kind": "T",
    "metadata": {"name": "a"},
    "v": ["😀", "\\ud83d", 1e5],
}
SAVED = {
    "words": HEAD + "v:\n" + "".join(f"- {word}\n" for word in WORDS.split()),
    "tabs": HEAD + "v:\t[1]\t# one\n",
    "keys": HEAD + "v: {1: a, on: b, 030: c, d: 1, d: 2}\n",
    "tags": HEAD + "v: [!own 1, !!str 1, !!int '1', '1', ! 1]\n",
    "merges": HEAD
    + "b: &b {p: 1, q: 2}\nv: [{<<: *b, p: 3}, {p: 3, <<: *b}, {<<: [{p: 5}, *b]}]\n",
    "an anchor set twice": HEAD + "a: &a [1]\nb: &a [2]\nv: *a\n",
    "joined files": f"\ufeff{HEAD}v: [1]\n---\n# none\n---\n\ufeff{HEAD}v: [2]\n",
    "CRLF": f"{HEAD}v:\n- |\n  a\n  b\n".replace("\n", "\r\n"),
    "UTF-16": f"{HEAD}v: [é]\n".encode("utf-16"),
    "Latin-1": f"{HEAD}v: [1] # é\n".encode("latin-1"),
    "JSON with tabs": json.dumps(AS_JSON, indent="\t").replace("x/v1", "x\\/v1"),
    "JSON from jq": f"{json.dumps(AS_JSON, indent=2)}\n{json.dumps(AS_JSON)}\n",
}


@pytest.fixture(scope="module")
async def kubectl():
    command = [await binaries.install() / "kubectl", "--kubeconfig=/dev/null", "label", "--local"]

    def read(content):
        arguments = ["--filename=-", "a=b", '--output=jsonpath={.v}{"\\n"}']
        lines = subprocess.check_output([*command, *arguments], input=content).splitlines()
        return [json.loads(line) for line in lines]

    return read


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_a_file_means_what_it_means_to_kubectl(kubectl, saved):
    content = saved if isinstance(saved, bytes) else saved.encode()
    ours = [document["v"] for document in read_documents(content, "file")]
    assert json.dumps(ours, sort_keys=True) == json.dumps(kubectl(content), sort_keys=True)


def test_kubectl_reads_our_text_as_text(kubectl):
    assert kubectl((HEAD + yaml_text({"v": WORDS.split()})).encode()) == [WORDS.split()]


@given(st.text("0189_.-+exbyn:~ ", max_size=6))
def test_any_word_that_we_write_is_read_back(word):
    assert read_mapping(yaml_text({"v": word}).encode(), "file") == {"v": word}


def test_an_alias_is_a_copy():
    document = read_mapping(b"a: &a {b: []}\nc: *a", "file")
    document["a"]["b"].append(1)
    assert document["c"] == {"b": []}


def test_strict_reading_keeps_words_as_written_and_lets_own_keys_beat_merged_ones():
    text = b"v: [030, 1.10, on, 1e3, 30, 1.5, true, False, ~]\nm: {a: 1, <<: {a: 2, b: 3}}"
    assert read_mapping(text, "file", strict=True) == {
        "v": ["030", "1.10", "on", "1e3", 30, 1.5, True, False, None],
        "m": {"a": 1, "b": 3},
    }


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 200}]\n" for n in range(5))
FAULTS = {
    "a:\n- b: 1\n  b: 2": "file, line 3: 'b' is given twice",
    "a:\n\tb: 1": "file, line 2: found character that cannot start any token",
    "a: {{ .Values.b }}": "file, line 1: a key must be a word",
    "a: *b": "file, line 1: no anchor has that name",
    "a: &a [*a]": "file, line 1: no anchor has that name",
    "<<: 1": "file, line 1: only mappings can be merged",
    "a: \x01": "file has control characters",
    "a: 1\n---\nb: 2": "file holds several documents",
    "[1]": "file must hold `name: value` lines",
    "[" * 900: "file is nested too deeply",
    BOMB: "more than 1,000,000 values",
}


@pytest.mark.parametrize("text", FAULTS, ids=FAULTS.values())
def test_a_fault_is_one_line_that_names_the_cause(text):
    with pytest.raises(FormatError) as caught:
        read_mapping(text.encode(), "file", strict=True)
    assert FAULTS[text] in str(caught.value)
    assert "\n" not in str(caught.value)


def test_a_secret_file_is_not_quoted():
    with pytest.raises(FormatError, match="line 1") as caught:
        read_mapping(b"token: s3cret: x", "file", secret=True)
    assert "s3cret" not in str(caught.value)
