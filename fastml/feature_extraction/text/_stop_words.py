"""The English stop list: scikit-learn's, less the words that change what a clinical note says."""

from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS as SKLEARN_STOP_WORDS

from fastml.feature_extraction.text._words import CLITICS

KEPT = {
    "negations": "against cannot cant couldnt except hasnt neither never no nobody none noone nor "
    "not nothing nowhere out un without",
    "letters": "a i",  # as in "hepatitis A" and "type I"
    "places": "above back behind below bottom down front off over side top under up",
    "times": "after always before often once sometimes",
    "degrees": "amount empty few full least less many more most much serious thick thin well",
    "numbers": "one two three four five six eight nine ten eleven twelve fifteen twenty forty "
    "fifty sixty hundred first third",
    "things and acts": "alone bill call cry fill fire interest mill move name part system",
}

ENGLISH_STOP_WORDS: frozenset[str] = frozenset(
    SKLEARN_STOP_WORDS.difference(*map(str.split, KEPT.values())).union(CLITICS)
)
