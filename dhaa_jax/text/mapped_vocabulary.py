"""Marian's vocabulary: a SentencePiece model for each side, and one list of ids for both."""

import io
import json
import zipfile
from collections.abc import Sequence
from typing import Self

import sentencepiece as spm

from dhaa_jax.text.sentences import Span
from dhaa_jax.text.tokens import TokenIds
from dhaa_jax.text.vocabulary import Vocabulary

_MEMBERS = "source.spm", "target.spm", "pieces.json"
_MARKERS = "<pad>", "<unk>", "<pad>", "</s>"


class MappedVocabulary(Vocabulary):
    """A `Vocabulary` whose `proto` is an uncompressed zip of the two models and the list."""

    has_slots = spells_everything = False

    def __init__(self, proto: bytes) -> None:
        with zipfile.ZipFile(io.BytesIO(proto)) as archive:
            if any(member.compress_type for member in archive.infolist()):
                raise ValueError("it is compressed")
            source, target, pieces = map(archive.read, _MEMBERS)
        super().__init__(source)
        self.proto, self._pieces = proto, list(map(str, json.loads(pieces)))
        self._sides = self._model, spm.SentencePieceProcessor(model_proto=target)
        self._ids = {piece: i for i, piece in enumerate(self._pieces)}
        self._special = tuple(self._ids[marker] for marker in _MARKERS)

    @classmethod
    def of(cls, source: bytes, target: bytes, pieces: list[str]) -> Self:
        """Build one from the two SentencePiece models and the list of pieces in id order."""
        data = io.BytesIO()
        with zipfile.ZipFile(data, "w") as archive:
            for name, content in zip(
                _MEMBERS, (source, target, json.dumps(pieces).encode()), strict=True
            ):
                archive.writestr(zipfile.ZipInfo(name), content)
        return cls(data.getvalue())

    @property
    def special_ids(self) -> tuple[int, ...]:
        """The padding piece also starts decoding."""
        return self._special

    def __len__(self) -> int:
        return len(self._pieces)

    def pieces(self) -> list[str]:
        return self._pieces

    def files(self) -> dict[str, bytes]:
        protos = (side.serialized_model_proto() for side in self._sides)
        return dict(zip(_MEMBERS, protos, strict=False))

    def encode(self, texts: Sequence[str], target: bool = False) -> TokenIds:
        _, unknown, _, end = self._special
        cut = (self._sides[target].encode(text, out_type=str) for text in texts)
        return TokenIds.of(
            [[*(self._ids.get(piece, unknown) for piece in pieces), end] for pieces in cut]
        )

    def can_spell(self, text: str) -> bool:
        return all(piece in self._ids for piece in self._model.encode(text, out_type=str))

    def offsets(self, text: str, target: bool = False) -> list[Span]:
        return list(self._sides[target].encode(text, return_type="offset_mapping")["offsets"])

    def decode(self, sentences: list[list[int]]) -> list[str]:
        texts = (
            "".join(self._pieces[i] for i in ids if i not in self._special) for ids in sentences
        )
        return [text.replace("\u2581", " ").strip() for text in texts]


def open_vocabulary(proto: bytes) -> Vocabulary:
    """Open the bytes of a `vocab.model`, which holds one SentencePiece model or a zip of two."""
    return MappedVocabulary(proto) if proto.startswith(b"PK") else Vocabulary(proto)
