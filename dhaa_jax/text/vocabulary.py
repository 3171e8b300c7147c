"""One SentencePiece vocabulary for both languages, which gives back the text it was given."""

import io
import unicodedata
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import sentencepiece as spm

from dhaa_jax.errors import DhaaError
from dhaa_jax.text.sentences import WIDE_STOPS, Span
from dhaa_jax.text.tokens import BOS, EOS, HINT, PAD, SLOT_PIECES, UNK, TokenIds

_MAX_BYTES = 2**26
# Given a list, SentencePiece starts threads, which only pays for a corpus.
_CHUNK, _TEXTS_PER_THREAD = 20_000, 5000


def reserved_pieces(slots: bool) -> int:
    """The number of special pieces, slots and bytes, which come first in a new vocabulary."""
    return 4 + (len(SLOT_PIECES) if slots else 0) + 256


def _scripts(text: str) -> set[str]:
    """The scripts of a text's letters, which are the first words of their Unicode names."""
    letters = (c for c in set(text) if unicodedata.category(c) in ("Lu", "Ll", "Lo", "Mc"))
    return {unicodedata.name(letter, "").partition(" ")[0] for letter in letters}


class Vocabulary:
    """Subword pieces with no normalisation; an unseen character is spelled in bytes.

    The one character that does not survive is U+2581, SentencePiece's own mark for a space.
    """

    def __init__(self, proto: bytes) -> None:
        self.proto = proto
        self._model = spm.SentencePieceProcessor()
        self._model.load_from_serialized_proto(proto)

    @classmethod
    def train(cls, texts: Sequence[str], size: int, slots: bool = False) -> Self:
        """Learn at most `size` pieces; the result depends on the arguments alone.

        With `slots` it is for a model that learns to copy: each slot and digit is a piece.
        """
        proto = io.BytesIO()
        copying: Any = {"user_defined_symbols": list(SLOT_PIECES), "split_digits": True}
        try:
            spm.SentencePieceTrainer.train(
                # Its BPE trainer aborts the process on a word of over 65,535 characters.
                sentence_iterator=(text[:4000] for text in texts),
                max_sentence_length=16_000,
                model_writer=proto,
                model_type="bpe",
                vocab_size=size,
                hard_vocab_limit=False,
                byte_fallback=True,
                character_coverage=0.9999,
                normalization_rule_name="identity",
                remove_extra_whitespaces=False,
                pad_id=PAD,
                unk_id=UNK,
                bos_id=BOS,
                eos_id=EOS,
                num_threads=1,
                minloglevel=2,
                **(copying if slots else {}),
            )
        except RuntimeError as error:
            enough = reserved_pieces(slots) + len(set().union(*texts)) + 1
            if enough <= size:
                raise DhaaError(f"no vocabulary could be learned from this text: {error}") from None
            raise DhaaError(
                f"data.vocab_size: {size} is too small for this text's alphabet; {enough} is "
                "enough, and more leaves room for longer pieces"
            ) from None
        return cls(proto.getvalue())

    @classmethod
    def unigram(cls, scores: Mapping[str, float], slots: bool = False) -> Self:
        """Build a unigram vocabulary from pieces and their log-probabilities, keeping the order."""
        from sentencepiece.sentencepiece_model_pb2 import ModelProto  # slow to import

        proto = ModelProto()
        proto.trainer_spec.byte_fallback = True
        spec = proto.trainer_spec
        spec.pad_id, spec.unk_id, spec.bos_id, spec.eos_id = PAD, UNK, BOS, EOS
        proto.normalizer_spec.name = "identity"
        proto.normalizer_spec.remove_extra_whitespaces = False
        for text in "<pad>", "<unk>", "<s>", "</s>":
            proto.pieces.add(piece=text, type="UNKNOWN" if text == "<unk>" else "CONTROL")
        for text in SLOT_PIECES if slots else ():
            proto.pieces.add(piece=text, type="USER_DEFINED")
        for byte in range(256):
            proto.pieces.add(piece=f"<0x{byte:02X}>", type="BYTE")
        for text, score in scores.items():
            proto.pieces.add(piece=text, score=score)
        return cls(proto.SerializeToString())

    @classmethod
    def read(cls, file: Path) -> Self:
        """Open a SentencePiece model that the user has trained."""
        with file.open("rb") as stream:
            proto = stream.read(_MAX_BYTES + 1)
        try:
            vocabulary = cls(proto) if 0 < len(proto) <= _MAX_BYTES else None
        except RuntimeError:
            vocabulary = None
        if vocabulary is None:
            raise DhaaError(f"{file} is not a SentencePiece model; give its .model file")
        if vocabulary.special_ids[-1] < 0:
            raise DhaaError(f"{file} has no end-of-sentence piece; train it with an eos_id")
        return vocabulary

    @property
    def special_ids(self) -> tuple[int, ...]:
        """The padding, unknown, start and end ids. The unknown id replaces one that is missing."""
        model = self._model
        pad, bos = (i if i >= 0 else model.unk_id() for i in (model.pad_id(), model.bos_id()))
        return pad, model.unk_id(), bos, model.eos_id()

    def files(self) -> dict[str, bytes]:
        """The SentencePiece models that another runtime needs, by name."""
        return {"sentencepiece.model": self.proto}

    def __len__(self) -> int:
        return int(self._model.get_piece_size())

    @cached_property
    def _pieces(self) -> list[str]:
        return list(self._model.id_to_piece(list(range(len(self)))))

    def pieces(self) -> list[str]:
        """Every piece, in the order of its id. The list is shared, and must not be changed."""
        return self._pieces

    @cached_property
    def spells_everything(self) -> bool:
        """Whether it falls back on bytes, and so has no unknown character."""
        return bool(self._model.is_byte(self._model.piece_to_id("<0x00>")))

    @cached_property
    def _known_scripts(self) -> set[str]:
        """The scripts that have pieces of several letters, and not just a few as symbols."""
        return _scripts("".join(piece for piece in self.pieces() if piece.lstrip("\u2581")[1:]))

    def has_pieces_for(self, text: str) -> bool:
        """Whether a source text, once it is normalised, needs no unknown piece and no bytes."""
        model = self._model
        return not any(model.is_unknown(i) or model.is_byte(i) for i in model.encode(text))

    def spells_in_bytes(self, letter: str) -> bool:
        """Whether bytes can stand for a source's rare letter, since its script is a known one."""
        is_letter = unicodedata.category(letter)[0] in "LM" or letter.isdecimal()
        return is_letter and self.spells_everything and _scripts(letter) <= self._known_scripts

    @cached_property
    def has_slots(self) -> bool:
        """Whether its model was trained with slots for protected spans."""
        return bool(self._model.piece_to_id(HINT) != self._model.unk_id())

    @cached_property
    def characters(self) -> frozenset[str]:
        """The characters that have a piece, and so need no byte fallback, in lower case."""
        return frozenset(piece.lower() for piece in self.pieces() if len(piece) == 1)

    def blank(self) -> np.ndarray:
        """A mask of the ids whose text is invisible."""
        mask = np.zeros(len(self), bool)
        # Decoding every piece would slow the start, and one that ends in a letter is visible.
        doubtful = [i for i, piece in enumerate(self.pieces()) if not piece[-1:].isalnum()]
        texts = self.decode([[i] for i in doubtful])
        mask[doubtful] = [not any(map(str.isprintable, "".join(text.split()))) for text in texts]
        return mask

    def encode(self, texts: Sequence[str], target: bool = False) -> TokenIds:
        """Token ids, with the end marker after each text.

        `target` only matters to a vocabulary with a separate model for each language.
        """
        if len(texts) < _TEXTS_PER_THREAD:
            return TokenIds.of([self._model.encode(text, add_eos=True) for text in texts])
        chunks = [TokenIds.of([])]
        for start in range(0, len(texts), _CHUNK):
            part = list(texts[start : start + _CHUNK])
            threads = 1 + len(part) // _TEXTS_PER_THREAD
            ids = self._model.encode(part, add_eos=True, num_threads=threads)
            chunks.append(TokenIds.of(ids))
        return TokenIds.joined(chunks)

    def count_pieces(self, text: str) -> int:
        """The number of pieces into which a source text is cut."""
        return len(self._model.encode(text))

    @cached_property
    def _spellings(self) -> tuple[list[bytes], np.ndarray]:
        """Each piece's UTF-8, and the number of characters that begin in it."""
        special, spelled = self.special_ids, []
        for i, piece in enumerate(self.pieces()):
            is_byte = len(piece) == 6 and piece.startswith("<0x")
            data = bytes.fromhex(piece[3:5]) if is_byte else piece.replace("\u2581", " ").encode()
            spelled.append(b"" if i in special else data)
        counts = [len(data.decode(errors="ignore")) or data >= b"\xc0" for data in spelled]
        return spelled, np.array(counts)

    def spell(self, ids: list[int]) -> tuple[str, np.ndarray]:
        """The text of some ids, and the offset in it at which each one ends."""
        spelled, counts = self._spellings
        text = b"".join([spelled[i] for i in ids]).decode(errors="replace")
        return text, counts[ids].cumsum()

    def offsets(self, text: str) -> list[Span]:
        """The characters that each of a source text's tokens stands for."""
        return list(self._model.encode(text, return_type="offset_mapping")["offsets"])

    def decode(self, sentences: list[list[int]]) -> list[str]:
        """The text of each list of ids. The unknown piece gives none."""
        if not self.spells_everything:
            unknown = self.special_ids[1]
            sentences = [[i for i in ids if i != unknown] for ids in sentences]
        return [self._model.decode(ids) for ids in sentences]

    def cut(self, sentences: TokenIds, limit: int) -> tuple[TokenIds, np.ndarray]:
        """Cut sentences of over `limit` tokens into parts; also returns each one's part count.

        A cut falls after the last full stop that fits or, failing that, between two words.
        """
        counts = np.ones(len(sentences), np.int64)
        if sentences.lengths.max(initial=0) <= limit:
            return sentences, counts
        pieces = self.pieces()

        def preference(before: int, after: int) -> int:
            stop = pieces[before].endswith((".", "!", "?"))
            between_words = pieces[after].startswith("\u2581")
            if pieces[before].endswith(WIDE_STOPS) or (stop and between_words):
                return 2
            return 1 if between_words else 0

        parts = []
        for i, array in enumerate(np.split(sentences.ids, sentences.starts[1:])):
            ids, start = array.tolist(), 0
            while len(ids) - start > limit:
                places = range(start + 1, start + limit)
                _, end = max((preference(ids[at - 1], ids[at]), at) for at in places)
                parts.append([*ids[start:end], ids[-1]])
                start = end
                counts[i] += 1
            parts.append(ids[start:])
        return TokenIds.of(parts), counts
