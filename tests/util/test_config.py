"""The config and override parsers: limits, and properties that hold for any input."""

import json
from contextlib import suppress
from functools import reduce

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st
from munch import unmunchify

from util.config.parsing import MAX_DEPTH, MAX_SIZE, MAX_VALUES
from util.config.tree import MAX_CHAIN, override_words, parse_overrides, read_config
from util.errors import TimbrelError

NAMES = st.text("abz_", min_size=1, max_size=4)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=8)
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(NAMES, inner), max_leaves=8)
TREES = st.dictionaries(NAMES, VALUES, min_size=1, max_size=4)
PIECES = [
    *"[]{}:,-?#|>'\"\\=.~%\n\t\r\0\u00a0\ufeff\x85 a1",
    *("a: ", "\n  ", "- ", "&a ", "*a ", "<<: ", "---\n", "extends: ", "1e-4", "0x", "2024-13-45", '"\\UFFFFFFFF"'),
    *(f"!!{tag} " for tag in ("int", "float", "bool", "null", "str", "map", "seq", "set", "binary", "timestamp")),
]
NEARLY_YAML = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("config") / "mine.yaml"

    def read(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_config(path, lambda name, folder: folder / "absent.yaml")

    return read


def assert_plain(tree):
    """Only what JSON holds, so every key is text."""
    assert isinstance(tree, dict) and repr(json.loads(json.dumps(tree))) == repr(unmunchify(tree))


@settings(max_examples=400)
@given(NEARLY_YAML | NEARLY_YAML.map("a: {}".format) | st.text() | st.binary())
@example("a: !!bool maybe")
@example("a: !!int ''")
@example("a: !!timestamp x")
@example("a: !!map [b]")
@example('a: "\\UFFFFFFFF"')
@example("a: 0x" + "f" * 5000)
@example("{1: a, null: b}")
def test_any_file_gives_a_plain_tree_or_a_refusal(read, content):
    with suppress(TimbrelError):
        assert_plain(read(content))


@settings(max_examples=400)
@given(st.lists(NEARLY_YAML.map("a.b={}".format) | NEARLY_YAML.map('{{"a": {}}}'.format) | st.text(), max_size=2))
@example(["a=!!bool maybe"])
@example(["a=\udcff"])
@example(['{"a": ' + "9" * 5000 + "}"])
@example([("a", 1)])
def test_any_overrides_give_a_plain_tree_or_a_refusal(words):
    with suppress(TimbrelError):
        assert_plain(parse_overrides(words))


@given(TREES, st.sampled_from(["\n", "\r\n"]), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.booleans())
def test_a_written_tree_is_read_back_however_it_is_saved(read, tree, line_end, encoding, in_one_line):
    text = yaml.safe_dump(tree, default_flow_style=in_one_line, default_style='"')
    assert read(text.replace("\n", line_end).encode(encoding)) == tree


@given(TREES)
def test_a_tree_is_read_back_from_overrides_of_either_form(tree):
    words = [f"{key}={yaml.safe_dump(value, default_style=chr(34))}" for key, value in tree.items()]
    assert parse_overrides(override_words(tree)) == parse_overrides(words) == tree


@given(st.floats(-1e300, 1e300), st.sampled_from(["{!r}", "{:.0e}", "{:.3E}", "{:g}"]), st.booleans())
def test_a_number_means_what_it_means_in_python(read, number, form, without_plus):
    text = form.format(number).replace("+", "" if without_plus else "+")
    assert read(f"a: [{text}]") == parse_overrides([f"a=[{text}]"]) == {"a": [float(text)]}


def test_names_that_look_like_other_things_stay_as_typed(read):
    assert read("on: [010, 2024-01-05, 1:30, '1e3', =]") == {"on": ["010", "2024-01-05", "1:30", "1e3", "="]}


def test_a_no_break_space_separates_like_a_space_but_stays_inside_a_name(read):
    text = "a:\n~~lr:~1e-4~# pasted\n~~betas: [1,~2]~\n~~path: my~files\n".replace("~", "\u00a0")
    assert read(text) == {"a": {"lr": 1e-4, "betas": [1, 2], "path": "my\u00a0files"}}


def test_aliases_and_merges_work(read):
    tree = read("a: {b: &one {<<: {x: 1, y: 1}, x: 2}}\nc: {<<: *one, y: 3}\nd: *one")
    assert tree == {"a": {"b": {"x": 2, "y": 1}}, "c": {"x": 2, "y": 3}, "d": {"x": 2, "y": 1}}


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a:\n  b: 1\n  c: 2\n  'b': 3\n", "line 4: 'b' is set twice, first in line 2"),
        ("a: 1\nb: [{c: 1, c: 2}]\n", "line 2: 'c' is set twice"),
        ("a:\n  b: 1\n\tc: 2\n", "line 3: .*not tabs"),
        ("a: 1\nb:\t2\n", "line 2: .*not tabs"),
        ("a: 1\nb: 2\t# why\n", "line 2: .*not tabs"),
        ("a: 1\nb: \x1b\n", r"line 2: .*U\+001B"),
        ('a: 1\nb: "C:\\Users"\n', "line 2: .*single quotes"),
        ("a: 1\nb: !!int 1.5\n", "line 2: '1.5' is no int"),
        ("a: 1\nb: &b [1, *b]\n", r"line 2: the alias \*b stands inside"),
        ("&all\na: 1\n<<: *all\n", r"line 3: the alias \*all stands inside"),
    ],
)
def test_a_slip_is_reported_with_its_line(read, text, message, line_end):
    with pytest.raises(TimbrelError, match=message):
        read(text.replace("\n", line_end).encode("utf-8-sig"))


def aliased(first, form, levels):
    """Each level is `form`, in which * is the level before."""
    later = [f"k{n}: &k{n} {form.replace('*', f'*k{n - 1}')}" for n in range(1, levels)]
    return "{" + ", ".join([f"k0: &k0 {first}", *later]) + "}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (aliased("x", "[*, *, *, *, *, *, *, *, *]", 12), "more than 20,000 keys and values"),
        (aliased("{x: 1}", "{<<: [*, *, *, *, *, *, *, *, *]}", 12), "more than 20,000 keys and values"),
        (aliased("x" * 10_000, "[*, *, *, *, *, *]", 3), "250,000 characters"),
        (aliased("x", "[*]", 100), "nested more than 32"),
        ("[" * 10_000, "nested more than 32"),
        ("&a [*a]", "stands inside"),
        ("x" * MAX_SIZE, "250,000"),
    ],
    ids=["aliases", "merges", "long aliases", "deep aliases", "brackets", "recursion", "size"],
)
def test_files_and_overrides_have_the_same_limits(read, text, message):
    for parse in (lambda: read(f"a: {text}"), lambda: parse_overrides([f"a={text}"])):
        with pytest.raises(TimbrelError, match=message) as refusal:
            parse()
        assert len(str(refusal.value)) < 600


def nested(depth):
    return reduce(lambda inner, _: {"a": inner}, range(depth), 1)


def test_nesting_counts_alike_however_it_is_spelt(read):
    for parse in (
        lambda depth: read(json.dumps(nested(depth))),
        lambda depth: parse_overrides([".".join("a" * depth) + "=1"]),
        lambda depth: parse_overrides([f"a.a={nested(depth - 2)}"]),
        lambda depth: parse_overrides([json.dumps({"a.a": nested(depth - 2)})]),
        lambda depth: parse_overrides(override_words(nested(depth))),
    ):
        assert parse(MAX_DEPTH) == nested(MAX_DEPTH)
        with pytest.raises(TimbrelError, match="nested more than"):
            parse(MAX_DEPTH + 1)
    with pytest.raises(TimbrelError, match="nested more than"):
        parse_overrides(['{"a": ' + "[" * 100_000])


def test_overrides_share_one_allowance():
    half = json.dumps({"a": [0] * (MAX_VALUES // 2)})
    assert parse_overrides([half])
    with pytest.raises(TimbrelError, match="keys and values"):
        parse_overrides([half, half])


def test_a_dictionary_that_holds_itself_or_unfolds_is_refused():
    loop = {}
    loop["a"] = loop
    for overrides in (loop, {"a": reduce(lambda inner, _: [inner] * 9, range(12), 1)}, {"a": b"bytes"}):
        with pytest.raises(TimbrelError, match="verrides"):
            override_words(overrides)


def test_a_chain_of_configs_has_a_limit(tmp_path):
    for n in range(MAX_CHAIN + 1):
        (tmp_path / f"c{n}").write_text(f"k{n}: 1\n" + (f"extends: c{n - 1}" if n else ""))
    assert len(read_config(tmp_path / f"c{MAX_CHAIN - 1}", lambda name, folder: folder / name)) == MAX_CHAIN
    with pytest.raises(TimbrelError, match=f"c{MAX_CHAIN} is built of more than {MAX_CHAIN} configs"):
        read_config(tmp_path / f"c{MAX_CHAIN}", lambda name, folder: folder / name)
