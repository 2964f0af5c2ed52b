"""Whether a column without a heading plainly holds speakers, and not emotions, sessions or microphones."""

import re
from collections.abc import Collection

_CODE = re.compile(
    r"\d+|(speaker|spk|spkr|talker|reader|singer|actor|voice|person)[ _-]?(\d+|[a-z])"
    r"|(p|s|ssb|jvs|id)\d{3,}"  # VCTK, AISHELL, JVS and VoxCeleb
    r"|[0-9a-f-]{16,}"  # a hash, as in Common Voice
    r"|[^\W\d]{2,} [^\W\d]\.",  # Anna K.
    re.IGNORECASE,
)
_STYLE = re.compile(
    r"(very )?(neu(tral)?|ang(ry|er)?|hap(py|piness)?|sad(ness)?|fea(r|rful)?|dis(gust|gusted)?|sur(prised?)?|calm"
    r"|exc(ited)?|fru(strated)?|amused|sleepy|bored|glad|joy(ful)?|cheerful|confused|afraid|scared|contempt|serious"
    r"|whisper\w*|shout\w*|laugh\w*|normal|default|positive|negative)[ _-]?\d*"
)
# No list tells every name from every other word. Where this one has none of a column's, the user is asked.
_GIVEN_NAME = re.compile(
    "adam|ahmed|alex|ali|alice|amy|ana|andrew|anna|anne|ben|bob|carl|carlos|carol|charlie|chris|claire|daniel|dave"
    "|david|elena|emily|emma|eric|eva|fatima|george|hans|ivan|jack|james|jane|jean|jenny|john|jose|juan|julia|kate"
    "|laura|linda|lisa|lucy|luis|maria|marie|martin|mary|michael|mike|mohammed|nina|olga|oliver|omar|paul|peter"
    "|priya|robert|sam|sara|sarah|sofia|sophie|susan|thomas|tom|wei|yuki|zoe"
)


def are_styles(values: Collection[str]) -> bool:
    """Whether most of these distinct cells, in lower case, are emotions or ways of speaking."""
    return 2 * sum(bool(_STYLE.fullmatch(one)) for one in values) > len(values)


def are_speakers(values: Collection[str]) -> bool:
    """Whether these distinct cells are plainly people. A single one divides nobody, whatever it is."""
    first_words = {re.split(r"[ _-]", one.lower())[0] for one in values}
    # One name before several words, as in anna_sad and anna_happy, may be one person.
    are_names = len(first_words) == len(values) and any(map(_GIVEN_NAME.fullmatch, first_words))
    return len(values) == 1 or are_names or all(map(_CODE.fullmatch, values))
