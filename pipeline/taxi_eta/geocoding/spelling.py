"""Typo correction, one word at a time."""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from taxi_eta.geocoding.normalization import CANONICAL_TOKENS, Tokens

_MIN_WORD_LENGTH = 5  # a shorter word is one edit from too many others
_MIN_LENGTH_FOR_TWO_EDITS = 9


class SpellingCorrector:
    """Proposes the words of a vocabulary that are one or two edits from a typed word."""

    def __init__(self, vocabulary: Iterable[str]) -> None:
        self._vocabulary = {*vocabulary, *CANONICAL_TOKENS}
        self._words_by_length: dict[int, list[str]] = defaultdict(list)
        for word in sorted(self._vocabulary):
            self._words_by_length[len(word)].append(word)
        self._get_similar_words = lru_cache(maxsize=2**14)(self._find_similar_words)

    def list_corrections(self, tokens: Tokens, suspect_count: int = 0) -> list[Tokens]:
        """Return each variant of `tokens` in which exactly one word is corrected.

        A word that is in the vocabulary is changed only among the first `suspect_count` tokens.
        """
        return [
            (*tokens[:index], word, *tokens[index + 1 :])
            for index, token in enumerate(tokens)
            if len(token) >= _MIN_WORD_LENGTH - 1
            if index < suspect_count or token not in self._vocabulary
            for word in self._get_similar_words(token)
            if word != token
        ]

    def _find_similar_words(self, token: str) -> list[str]:
        """Return the canonical form of each word within the edit limit of `token`."""
        if not token.isalpha():
            return []
        from rapidfuzz import process
        from rapidfuzz.distance import OSA

        max_edits = 2 if len(token) >= _MIN_LENGTH_FOR_TWO_EDITS else 1
        min_length = max(len(token) - max_edits, _MIN_WORD_LENGTH)
        similar_words = (
            word
            for length in range(min_length, len(token) + max_edits + 1)
            for word, _, _ in process.extract(
                token,
                self._words_by_length.get(length, ()),
                scorer=OSA.distance,
                score_cutoff=max_edits,
                limit=None,
            )
        )
        return sorted({CANONICAL_TOKENS.get(word, word) for word in similar_words})
