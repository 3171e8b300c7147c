"""Restoring the letters that a model has no piece for, where the word leaves no doubt.

T5 has neither Ö nor œ, and writes its unknown piece in their place.
"""

import re

from dhaa_jax.text.vocabulary import Vocabulary

# Parts of the words that have a rare letter, which is the one in capitals. A ^ is a word's start,
# a $ its end, and square brackets are a choice.
_STEMS = {
    "de": """^Änder ^Ägypt ^Ägä ^Ärzt ^Ämter ^Ära$ ^Äthiop ^Ärger ^Ärm ^Äu[ßs] ^Äste(?!r) ^Ästhet
        ^Ähnl ^Älte ^Äpfel ^Ängst ^Äqu ^Äcker ^Ächt ^Äther ^Ägide ^Öl(?!te) ^Öst(?!e|het) ^Öster
        ^Öff ^Ök[ou] ^Ört ^Öfe ^Öft ^Öd[eln] ^Öse ^Öpnv ^Üb[elru] ^Über ^Üpp""",
    "fr": """[cs]Œur chŒur ^Œuf bŒuf ^Œuv manŒuv dŒuv sŒuv ^Œil [vn]Œu mŒurs ^Œso ^Œd[èéi] ^Œno
        ^Œstr ^Œcu fŒt noËl israËl canoË aiguË biguË xiguË tiguË citroËn raphaËl joËl naÏ[fv]
        maÏs égoÏ éroÏ coÏnc laÏ[cq] ^haÏ aÏque aÏsme [aeénrtlyh]oÏd ouÏ aÏne aÏen guÏté thaÏ
        taÏw hawaÏ dubaÏ caraÏb ^aÏe moÏse ^Île ^Îlo ^Êtr ^Ête ^Âg[eé] ^Âme ^Ça$ ^Ôte ^À$""",
    "ro": "^În ^Îm[ibp] ^Î[lișț] ^Și$ ^Șt[ie] ^Șco ^Șef ^Șa[snp] ^Ț[aă]r ^Țin",
}


def _only_letter(before: str, after: str, language: str | None) -> str | None:
    """The letter that makes a listed word between two texts, if just one does."""
    starts_sentence = not any(map(str.isalnum, before))
    letters = set()
    for stem in _STEMS.get(language or "", "").split():
        letter = next(filter(str.isupper, stem))
        left, _, right = stem.replace("^", r"(?<!\w)").replace("$", r"(?!\w)").partition(letter)
        if re.search(f"{left}$", before[-9:], re.I) and re.match(right, after, re.I):
            # Only these three are missing in lower case too. Any other gap is a capital.
            is_small = letter in "ŒËÏ" and not starts_sentence
            letters.add(letter.lower() if is_small else letter)
    # A lone gap inside a sentence is more likely a symbol than À.
    if not starts_sentence:
        letters.discard("À")
    return letters.pop() if len(letters) == 1 else None


def with_lost_letters(
    vocabulary: Vocabulary, ids: list[int], language: str | None
) -> tuple[str, bool]:
    """The text of an output that has unknown pieces, and whether all of them were restored."""
    text, ends = vocabulary.spell(ids)
    is_whole = True
    for at in ends[[token == vocabulary.special_ids[1] for token in ids]][::-1]:
        letter = _only_letter(text[:at], text[at:], language)
        text, is_whole = text[:at] + (letter or "") + text[at:], is_whole and bool(letter)
    return " ".join(text.split()), is_whole
