"""Which pairs a model is scored on."""

from pathlib import Path
from typing import Any

from dhaa_jax.config.model_settings import config_of
from dhaa_jax.config.schema import changed
from dhaa_jax.corpus.corpus import digest
from dhaa_jax.corpus.pair_file import Pair
from dhaa_jax.corpus.splits import SPLITS, read_data, split_corpus
from dhaa_jax.errors import DhaaError
from dhaa_jax.model.model import Model
from dhaa_jax.storage.lookup import is_run
from dhaa_jax.storage.run_folder import RunFolder


def pairs_to_score(
    folder: Path, model: Model, given: dict[str, Any], split: str | None, default: str = "test"
) -> tuple[str, list[Pair]]:
    """The split's name and pairs: those kept in a run's folder, unless data settings are `given`.

    With no split named, given data is scored whole, unless it has a `default` split of its own or
    is the corpus that the model trained on.
    """
    split = "valid" if split == "validation" else split
    if split not in (None, "all", *SPLITS):
        raise DhaaError(f"--split {split}: expected one of {', '.join(SPLITS)}, all")
    run = RunFolder(folder)
    data = (run.config if is_run(folder) else config_of(model)).data
    data = changed(data, given, "options")
    if "source" not in given and (not is_run(folder) or run.info.model_only):
        raise DhaaError("this model comes without its corpus; give pairs to score with --data")
    if not given and split in (None, "valid", "test"):
        return split or default, run.held_out_pairs(split or default)
    corpus = read_data(data)
    corpus.orient(model.languages.names)
    own = digest(corpus.pairs) == model.provenance.corpus
    split = split or (default if own or default in corpus.parts else "all")
    if split == "all":
        return split, list(corpus.pairs)
    if not own:
        data = changed(data, {"valid": None, "test": None})
    pairs = split_corpus(corpus, data).pairs[split]
    if own and not is_run(folder) and digest(pairs) != (model.provenance.splits or {}).get(split):
        raise DhaaError(
            f"this model's {split} split cannot be rebuilt from its corpus alone, since it was "
            "trained with --valid or --test; give that file as --data, or use --split all"
        )
    return split, list(pairs)
