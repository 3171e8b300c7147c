"""The vocabularies of imported Marian models, with up to two SentencePiece models each."""

import io
import json
import zipfile
from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import Self

import numpy as np
import sentencepiece as spm

from dhaa_jax.text.tokens import TokenIds
from dhaa_jax.text.vocabulary import Vocabulary

_MEMBERS = "source.spm", "target.spm", "pieces.json"
_MARKERS = "<pad>", "<unk>", "<pad>", "</s>"


def _zipped(members: dict[str, bytes]) -> bytes:
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return data.getvalue()


def _unzipped(proto: bytes) -> dict[str, bytes]:
    with zipfile.ZipFile(io.BytesIO(proto)) as archive:
        if any(member.compress_type for member in archive.infolist()):
            raise ValueError("it is compressed")
        return {name: archive.read(name) for name in archive.namelist()}


class MappedVocabulary(Vocabulary):
    """OPUS-MT's vocabulary: a SentencePiece model for each side, and one list of ids for both.

    Its `proto` is an uncompressed zip of the two models and the list.
    """

    has_slots = spells_everything = False

    def __init__(self, proto: bytes) -> None:
        source, target, pieces = map(_unzipped(proto).__getitem__, _MEMBERS)
        super().__init__(source)
        self.proto, self._pieces = proto, list(map(str, json.loads(pieces)))
        self._sides = self._model, spm.SentencePieceProcessor(model_proto=target)
        self._ids = {piece: i for i, piece in enumerate(self._pieces)}
        self._special = tuple(self._ids[marker] for marker in _MARKERS)

    @classmethod
    def of(cls, source: bytes, target: bytes, pieces: list[str]) -> Self:
        """Build one from the two SentencePiece models and the list of pieces in id order."""
        contents = source, target, json.dumps(pieces).encode()
        return cls(_zipped(dict(zip(_MEMBERS, contents, strict=True))))

    @property
    def special_ids(self) -> tuple[int, ...]:
        """The padding piece also starts decoding."""
        return self._special

    def __len__(self) -> int:
        return len(self._pieces)

    def files(self) -> dict[str, bytes]:
        protos = (side.serialized_model_proto() for side in self._sides)
        return dict(zip(_MEMBERS, protos, strict=False))

    def encode(self, texts: Sequence[str], target: bool = False) -> TokenIds:
        _, unknown, _, end = self._special
        cut = (self._sides[target].encode(text, out_type=str) for text in texts)
        return TokenIds.of(
            [[*(self._ids.get(piece, unknown) for piece in pieces), end] for pieces in cut]
        )

    def has_pieces_for(self, text: str) -> bool:
        return all(piece in self._ids for piece in self._model.encode(text, out_type=str))

    def decode(self, sentences: list[list[int]]) -> list[str]:
        texts = (
            "".join(self._pieces[i] for i in ids if i not in self._special) for ids in sentences
        )
        return [text.replace("\u2581", " ").strip() for text in texts]


class StackedVocabulary(Vocabulary):
    """Firefox's vocabulary: the target's pieces, a start token, and any separate source pieces.

    A model can write only the first of these. Its `proto` is an uncompressed zip of the one or two
    SentencePiece models, and `side_sizes` counts their pieces, the target's first.
    """

    has_slots = False

    def __init__(self, proto: bytes) -> None:
        self._files = _unzipped(proto)
        target, source = self._files["target.spm"], self._files.get("source.spm")
        self.proto, self._target = proto, Vocabulary(target)
        self._source = self._target if source is None else Vocabulary(source)
        # The inherited methods that cut text into pieces are all about the source.
        self._model = self._source._model  # noqa: SLF001
        sides = (self._target,) if source is None else (self._target, self._source)
        if any(side.special_ids[-1] < 0 for side in sides):
            raise ValueError("it has no end marker")
        self.side_sizes = tuple(map(len, sides))
        self._start = len(self._target)
        self._first_source = 0 if source is None else self._start + 1

    @classmethod
    def of(cls, target: bytes, source: bytes | None) -> Self:
        """Build one from SentencePiece models. Without a `source`, both sides use the target's."""
        members = {"target.spm": target} | ({} if source is None else {"source.spm": source})
        return cls(_zipped(members))

    @property
    def special_ids(self) -> tuple[int, ...]:
        """The start token also pads. The unknown and end ids are the target's."""
        _, unknown, _, end = self._target.special_ids
        return self._start, unknown, self._start, end

    def __len__(self) -> int:
        return sum(self.side_sizes) + 1

    @cached_property
    def _pieces(self) -> list[str]:
        source = self._source.pieces() if self._first_source else []
        return [*self._target.pieces(), "<start>", *source]

    def files(self) -> dict[str, bytes]:
        return self._files if self._first_source else self._target.files()

    @cached_property
    def characters(self) -> frozenset[str]:
        return self._source.characters

    def encode(self, texts: Sequence[str], target: bool = False) -> TokenIds:
        if target:
            return self._target.encode(texts)
        encoded = self._source.encode(texts)
        return TokenIds(encoded.ids + self._first_source, encoded.lengths)

    def _in_side(self, ids: list[int]) -> tuple[Vocabulary, list[int]]:
        """The side that a sentence's ids belong to, and their numbers there."""
        if ids and ids[0] > self._start:
            return self._source, [i - self._first_source for i in ids]
        return self._target, [i for i in ids if i < self._start]

    def spell(self, ids: list[int]) -> tuple[str, np.ndarray]:
        side, numbers = self._in_side(ids)
        return side.spell(numbers)

    def decode(self, sentences: list[list[int]]) -> list[str]:
        runs = groupby(map(self._in_side, sentences), key=itemgetter(0))
        return [text for side, run in runs for text in side.decode([ids for _, ids in run])]


def open_vocabulary(proto: bytes) -> Vocabulary:
    """Open the bytes of a `vocab.model`, which holds a SentencePiece model or a zip of them."""
    if not proto.startswith(b"PK"):
        return Vocabulary(proto)
    return (MappedVocabulary if "pieces.json" in _unzipped(proto) else StackedVocabulary)(proto)
