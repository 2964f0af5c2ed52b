"""Each cue of a subtitle file goes to the one who speaks it, or the file is refused at that cue."""

import pytest

from timbrel.conversion.timing.segments import read_segments
from util.errors import TimbrelError


@pytest.fixture
def speakers(tmp_path):
    def read(*texts, names=()):
        times = (f"{n // 60}:{n % 60:02}.000 --> {n // 60}:{n % 60:02}.500" for n in range(len(texts)))
        cues = (f"{timing}\n{text}\n\n" for timing, text in zip(times, texts, strict=True))
        (tmp_path / "cues.srt").write_text("".join(cues), "utf-8")
        return [one.label for one in read_segments(tmp_path / "cues.srt", names)]

    return read


@pytest.mark.parametrize(
    "name", ["Jan van Dijk", "Tom's iPhone", "carl", "+1 555 0100", "Lee, Ben", "The boss", "b@example.org", "张三"]
)
def test_where_every_cue_has_a_name_it_may_be_spelt_in_any_way(speakers, name):
    assert speakers("Anna: Hi.", f"{name}: Hello.", "Anna: Bye.") == ["Anna", name, "Anna"]


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("Jan van Dijk: Hello.", "Jan van Dijk"),
        ("Dr. Smith:Hello.", "Dr. Smith"),
        ("spk_1: hello", "spk_1"),
        ("Speaker 2 (00:03): Hello.", "Speaker 2"),
        (">> BEN: Hello.", "BEN"),
        ("[laughs] Ben: Hello.", "Ben"),
        ("- (sighs) <b>Ben</b> (host) :\nHello.", "Ben"),
        ("{\\an8}[Ben] Hello.", "Ben"),
        ("<Ben> Hello.", "Ben"),
        ("[carl]: hello", "carl"),
        ("[DOOR SLAMS]", "Anna"),
        ("[DOOR SLAMS] Who is there?", "Anna"),
        ("[wind howling] Who is there?", "Anna"),
        ("Here's the thing: no.", "Anna"),
        ("Note: It is at 10:30.", "Anna"),
        ("Second: we eat.", "Anna"),
        ("{Ben} Hello.", "Ben"),
        ("-and so on.", "Anna"),
        ("ANNA (V.O.): Later.", "ANNA"),
    ],
)
def test_a_name_holds_until_the_next(speakers, text, name):
    assert speakers("Anna: Hi.", "And more.", text, "And more.") == ["Anna", "Anna", name, name]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("carl: hello", "whether 'carl' is a speaker"),
        ("Und dann: nichts", "whether 'Und dann' is a speaker"),
        ("Conclusion: it is late", "whether 'Conclusion' is a speaker"),
        ("[GROWL] Who is there?", "whether 'GROWL' is a speaker"),
        ("[man whispering] Hello.", "whether 'man whispering' is a speaker"),
        ("Ben\nHello.", "whether 'Ben' is a speaker"),
        ("Second: Hi there.", "whether 'Second' is a speaker"),
        ("Question: Really?", "whether 'Question' is a speaker"),
        ("IT support: Hello.", "whether 'IT support' is a speaker"),
        *((f"Ben{sign}Hi.", "whether 'Ben' is a speaker") for sign in ("; ", ";", "> ", " | ", " = ", "] ", " -- ")),
        ("Well?\nBen; Hi.", "whether 'Ben' is a speaker"),
        ("Anna: Hello SPEAKER_01: Hi.", "whether 'SPEAKER_01' speaks here"),
        (">> Hello.", "someone other than Anna"),
        ("Well?\n- Hello.", "someone other than Anna"),
        ("Well?\nBen: Hello.", "both Anna and Ben"),
        ("Well? Ben: Hello.", "both Anna and Ben"),
        ("<v Anna>Well?</v> <v Ben>Hello.</v>", "both Anna and Ben"),
    ],
)
def test_a_cue_whose_speaker_is_unclear_is_refused(speakers, text, cause):
    with pytest.raises(TimbrelError, match=f"line 7: .*{cause}"):
        speakers("Anna: Hi.", "And more.", text)


@pytest.mark.parametrize(
    "text",
    [
        "Anna: Hello Ben: Hi there.",
        "Anna: Hello,BEN: Hi.",
        "and that was it Ben (host): Hi.",
        "Anna: Hello [Ben] Hi.",
        "Anna: Hello. Ben: hi there you",
        "ben; hi",
        "Ben- Hi.",
        "Ben Hi there.",
    ],
)
def test_a_speakers_name_in_the_wrong_place_or_form_is_refused(speakers, text):
    with pytest.raises(TimbrelError, match=r"(?i)line 7: .*whether 'Ben' speaks here"):
        speakers("Anna: Hi.", "And more.", text, "And more.", "Ben: Bye.")
    assert speakers("Anna: Hi.", "And more.", f"<v Anna>{text}", "And more.", "Ben: Bye.")[2] == "Anna"


@pytest.mark.parametrize(
    "text",
    [
        "I told Ben: go away.",
        "Ben, come here.",
        "Ben is here.",
        "Ben-- Wait.",
        "I met Ben; I liked him.",
        "Go and ask Ben - I forgot.",
        "Yes; I know.",
        "We saw Star Wars: A New Hope.",
        "Anna Karenina is long.",
        "\u266a Hello\nWorld \u266a",
    ],
)
def test_speaking_of_someone_changes_no_speaker(speakers, text):
    assert speakers("Anna: Hi.", "And more.", text, "And more.", "Ben: Bye.") == [*["Anna"] * 4, "Ben"]


@pytest.mark.parametrize("text", ["<v Ben Hi.", "<v=Ben>Hi."])
def test_a_mistyped_voice_tag_is_refused(speakers, text):
    with pytest.raises(TimbrelError, match="line 8: write a voice tag"):
        speakers("Anna: Hi.", "And more.", text)


def test_both_remedies_for_an_unclear_name_work(speakers):
    assert speakers("Anna: Hi.", "And more.", "carl: hello", names=["Carl"])[-1] == "carl"
    assert speakers("Anna: Hi.", "And more.", "<v Anna>Und dann: nichts")[-1] == "Anna"


def test_a_missing_name_is_not_filled_in_where_the_file_repeats_its_names(speakers):
    with pytest.raises(TimbrelError, match="line 7: this cue names no speaker"):
        speakers("[SPEAKER_00]: Hi.", "[SPEAKER_00]: And more.", "Whose?", "[SPEAKER_01]: Hello.")


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["carl: hi", "and more", "dora: hello"], ["carl", "carl", "dora"]),
        (["[ANNA] Hi.", "And more.", "[BEN] Hello."], ["ANNA", "ANNA", "BEN"]),
        (["Anna (Sales): Hi.", "Anna (Legal): Hello."], ["Anna (Sales)", "Anna (Legal)"]),
        (["Anna Lee\nHi.", "Ben Kim\nHello."], ["Anna Lee", "Ben Kim"]),
        (["Question: Why?", "Answer: So."] * 2, ["Question", "Answer"] * 2),
        (["SPEAKER_00", "SPEAKER_01"], ["SPEAKER_00", "SPEAKER_01"]),
    ],
)
def test_a_files_own_style_of_names_is_followed(speakers, texts, expected):
    assert speakers(*texts) == expected


@pytest.mark.parametrize(
    "texts",
    [
        ["[Music]", "- Hi.\n- Hello.", ">> Well."],
        ["ONCE UPON\nA TIME", "FAR AWAY\nIN SPAIN"],
        ["the", "cat", "saw", "the", "dog."],
        [*["Ein Satz."] * 30, "Erstens: Nein.", "Er sagte: nein.", "- Ja.\n- Nein."],
    ],
)
def test_subtitles_that_name_nobody_have_no_labels(speakers, texts):
    assert speakers(*texts) == [""] * len(texts)
