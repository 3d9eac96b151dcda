"""Which passages answer a query. Its cost is bounded, however large the index."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Mapping

from andy_engine.recall.index import TextIndex
from andy_engine.recall.passages import Passage
from andy_engine.recall.words import folded, stem_of, terms_of

MAX_RESULTS = 200  # more than one answer can hold
_MAX_TERMS = 64
_MAX_POSTINGS = 1500  # scored for one query. The commonest terms go, and they say least.
_COMMON_TERMS = 4
_LEAST_SCORE = 0.05  # BM25 gives nothing for a term that half of a small index holds
_ECHO = 0.3  # of a term's score, for a passage that holds it and is next to another that does

_WEAKEST = 0.12  # of the best score
_MEANING_SHARE = 0.5  # of the best score by words, for the passage that is nearest in meaning


def ranked(index: TextIndex, query: str, nearness: Mapping[int, float]) -> list[Passage]:
    """The best first, and before all others those that hold the query exactly."""
    query = " ".join(folded(query).split())
    by_words = scored(index, query)
    with_phrase = index.newest([query], MAX_RESULTS) if len(query) < 500 else []
    likeliest = heapq.nlargest(2 * MAX_RESULTS, by_words, key=lambda n: (by_words[n], n))
    passages = index.passages([*dict.fromkeys([*likeliest, *nearness, *with_phrase])])
    scores = {number: by_words.get(number, 0.0) for number in passages}
    best = max(scores.values(), default=0) or 1.0
    for number in passages.keys() & nearness.keys():
        scores[number] += best * _MEANING_SHARE * nearness[number]
    for number in passages.keys() & with_phrase:
        is_exact = query in " ".join(folded(passages[number].text).split())
        scores[number] = best * 4 if is_exact else best * 2 + scores[number]
    strong = ((score, n) for n, score in scores.items() if score >= best * _WEAKEST)
    return [passages[number] for _, number in heapq.nlargest(MAX_RESULTS, strong)]


def scored(index: TextIndex, query: str) -> dict[int, float]:
    """BM25, in which a turn also has the words of those around it: answers seldom repeat them."""
    terms = terms_of(query)
    terms[_MAX_TERMS // 2 : -_MAX_TERMS // 2] = []
    totals, budget, common = defaultdict[int, float](float), _MAX_POSTINGS, list[str]()
    for count, term, is_stem in sorted(_forms(index, terms)):
        if count > budget:
            common += [] if is_stem else [term]
            continue
        budget -= count
        own = {number: max(score, _LEAST_SCORE) for number, score in index.scores(term, is_stem)}
        lent = defaultdict[int, float](float)
        for number, score in own.items():
            totals[number] += score
            for other, share in index.neighbours(number):
                lent[other] = max(lent[other], score * share)
        for number, score in lent.items():
            totals[number] += score * _ECHO if number in own else score
    if common and not totals:
        found = index.newest(common[:_COMMON_TERMS], MAX_RESULTS)
        return dict.fromkeys(found or index.newest(common[:1], MAX_RESULTS), _LEAST_SCORE)
    return totals


def _forms(index: TextIndex, terms: Iterable[str]) -> Iterable[tuple[int, str, bool]]:
    """Each term with its count, or its stem if the stemmer cannot have found its other forms."""
    for term in terms:
        count = index.count(term, _MAX_POSTINGS + 1)
        if len(term) >= 4 and not (count and term.isascii()):
            as_stem = index.count(stem := stem_of(term), _MAX_POSTINGS + 1, True)
            if count < as_stem <= _MAX_POSTINGS:
                yield as_stem, stem, True
        if count:
            yield count, term, False
