"""Reading the vocabulary and the embedding table of a pretrained model, and nothing else of it."""

from typing import Any, NamedTuple

import numpy as np
import sentencepiece as spm

from dhaa_jax.model.model import Origin
from dhaa_jax.storage.convert.hub import HubError, Repository

_TABLE_NAMES = "word_embeddings.weight", "shared.weight", "embed_tokens.weight"


class Piece(NamedTuple):
    """A piece's row in the table, and its log-probability under a unigram language model."""

    row: int
    score: float


class Embeddings(NamedTuple):
    """A pretrained table. `pieces` are spelled as SentencePiece does, with ▁ for a space."""

    pieces: dict[str, Piece]
    table: np.ndarray
    origin: Origin


def _from_word_pieces(rows: dict[str, int], prefix: str) -> dict[str, Piece]:
    """WordPiece has no probabilities, so all pieces get one score, and the fewest pieces win.

    It also puts a space before every punctuation mark and ideograph, so any single character gets
    a form without the space.
    """
    pieces = {text: Piece(row, -10.0) for text, row in rows.items() if len(text) == 1}
    for text, row in rows.items():
        spelled = text.removeprefix(prefix) if text.startswith(prefix) else f"▁{text}"
        pieces[spelled] = Piece(row, -10.0)
    return pieces


def _from_tokenizer(name: str, tokenizer: dict[str, Any]) -> dict[str, Piece]:
    model = tokenizer["model"]
    if isinstance(model["vocab"], list):
        rows = enumerate(model["vocab"])
        pieces = {str(text): Piece(row, float(score)) for row, (text, score) in rows}
    elif prefix := model.get("continuing_subword_prefix"):
        pieces = _from_word_pieces(model["vocab"], prefix)
    else:
        raise HubError(
            f"{name} has a byte-pair vocabulary; a warm start needs unigram or WordPiece"
        )
    special = {token["content"] for token in tokenizer.get("added_tokens", ())}
    return {text: piece for text, piece in pieces.items() if text.lstrip("▁") not in special}


def _read_pieces(repository: Repository) -> dict[str, Piece]:
    if repository.find("tokenizer.json"):
        try:
            return _from_tokenizer(repository.name, repository.json("tokenizer.json"))
        except HubError:
            raise
        except (KeyError, TypeError, ValueError, AttributeError):
            raise HubError(f"{repository.name}: tokenizer.json holds no vocabulary") from None
    # XLM-R's table has one more special row than its SentencePiece model has special pieces.
    for file, offset in ("sentencepiece.bpe.model", 1), ("spiece.model", 0):
        if path := repository.find(file):
            try:
                model = spm.SentencePieceProcessor(model_file=str(path))
            except RuntimeError:
                raise HubError(f"{repository.name}: {file} is cut off or damaged") from None
            return {
                model.id_to_piece(i): Piece(i + offset, model.get_score(i))
                for i in range(len(model))
                if not (model.is_control(i) or model.is_unknown(i) or model.is_byte(i))
            }
    raise HubError(f"{repository.name} has no tokenizer.json and no SentencePiece model")


def read_embeddings(name: str) -> Embeddings:
    """Read a model from a folder, or by its name on Hugging Face."""
    repository = Repository(name)
    pieces = _read_pieces(repository)
    tables = (x for key, x in repository.tensors().items() if key.endswith(_TABLE_NAMES))
    if (table := next(tables, None)) is None or table.ndim != 2:
        raise HubError(f"{name} has no embedding table named {' or '.join(_TABLE_NAMES)}")
    if not pieces or not all(0 <= piece.row < len(table) for piece in pieces.values()):
        raise HubError(f"{name}: its vocabulary does not fit its table of {len(table):,} rows")
    return Embeddings(pieces, table, repository.origin())
