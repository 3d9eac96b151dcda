"""Text as it is indexed and asked for. The index itself finds English stems."""

import re
import unicodedata

from andy_tools.support.text import clean

TOKENIZER = "porter unicode61 categories 'L* N* Co M*'"
"""How SQLite's FTS5 is to split text into words."""
_ESCAPES = re.compile(r"(?:\\{1,4}u[0-9a-fA-F]{4})+")
_ESCAPED_SPACE = re.compile(r"\\[nrt]")
_ACCENTS = re.compile("[\u0300-\u036f]")
# Thai, Lao, Burmese, Khmer, kana, Chinese characters and Hangul: no space marks where a word ends.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")
_LETTER = rf"(?:(?![{_UNSPACED}])[^\W_]|[\u0900-\u0dff])"  # Indic vowel signs are not in \w
_WORD = re.compile(rf"{_LETTER}+(?:[-_./:@]{_LETTER}+)*")
_COMMON_WORDS = (
    "a about after again all also am an and any are as at be been before being but by can could d "
    "did do does doing for from had has have having he her here hers him his how i if in into is "
    "it its just ll m me my no not of oh ok okay on or our please re s she should so some such t "
    "than thank thanks that the their them then there these they this those to too us ve very was "
    "we were what when where which while who whom why will with would yes you your"
)
_COMMON = frozenset(_COMMON_WORDS.split())


def unescaped(text: str) -> str:
    """With JSON's `\\u` escapes turned back into letters."""

    def letters(run: re.Match[str]) -> str:
        return clean("".join(chr(int(code, 16)) for code in re.findall("u(.{4})", run[0])))

    return _ESCAPES.sub(letters, text) if "\\u" in text else text


def folded(text: str) -> str:
    """Without escapes, accents or letter case."""
    if "\\" in text:
        text = _ESCAPED_SPACE.sub(" ", unescaped(text)) if '"' in text else unescaped(text)
    if not text.isascii():
        bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text.casefold()))
        text = unicodedata.normalize("NFC", bare)
    return text.lower()


def spaced(text: str) -> str:
    """In a script without spaces each character becomes a word, so that any run is a phrase."""
    return text if text.isascii() else _UNSPACED_RUN.sub(lambda run: f" {' '.join(run[0])} ", text)


def quoted(phrase: str, is_stem: bool) -> str:
    """So that nothing in it is FTS5's syntax."""
    return '"{}"{}'.format(spaced(phrase).replace('"', " "), "*" * is_stem)


def terms_of(query: str) -> list[str]:
    """What is worth looking up in a folded query: words, whole identifiers, pairs of characters."""
    terms = []
    for word in _WORD.findall(query):
        terms += [word, *re.split("[-_./:@]", word)]
    for run in _UNSPACED_RUN.findall(query):
        terms += [run[start : start + 2] for start in range(max(len(run) - 1, 1))]
    return [term for term in dict.fromkeys(terms) if term not in _COMMON]


def stem_of(term: str) -> str:
    """A start that the word's other forms share, in a language that the stemmer does not know."""
    return term[: max(len(term) - 3, 5 if term.isascii() else 4)] if term.isalpha() else term
