"""Joey NMT's own training loop, on text that is already cut into pieces and sorted by length."""

import json
import logging
import re
from pathlib import Path
from typing import Any

import torch
from joeynmt.config import parse_global_args, set_validation_args
from joeynmt.prediction import prepare as build
from joeynmt.training import TrainManager

from benchmarks.sides.serve import Work, serve


def _settings(home: Path, config: dict[str, Any]) -> dict[str, Any]:
    shape, train = config["model"], config["train"]
    side = {"level": "word", "voc_file": str(home / "vocab.txt"), "normalize": False}
    stack = {
        "type": "transformer",
        "num_heads": shape["heads"],
        "embeddings": {"embedding_dim": shape["width"], "scale": True, "dropout": shape["dropout"]},
        "hidden_size": shape["width"],
        "ff_size": shape["ff_width"],
        "dropout": shape["dropout"],
        "layer_norm": "pre",
    }
    special = {"unk": "<unk>", "pad": "<pad>", "bos": "<s>", "eos": "</s>"}
    symbols: dict[str, Any] = {f"{name}_token": token for name, token in special.items()}
    symbols |= {f"{name}_id": number for number, name in enumerate(special)}
    return {
        "name": "benchmark",
        "joeynmt_version": "2.3.0",
        "model_dir": str(home),
        "use_cuda": torch.cuda.is_available(),
        "data": {
            **dict.fromkeys(("train", "dev"), str(home / "pairs")),
            "dataset_type": "plain",
            "src": side | {"lang": "src"},
            "trg": side | {"lang": "trg"},
            "special_symbols": symbols | {"sep_token": None, "sep_id": None, "lang_tags": []},
        },
        "training": {
            "optimizer": "rmsprop",
            "learning_rate": 3e-4,
            "scheduling": "exponential",
            "label_smoothing": train["label_smoothing"],
            "clip_grad_norm": train["clip_norm"],
            "batch_size": train["batch_tokens"],
            "batch_type": "token",
            "normalization": "tokens",
            "shuffle": False,
            "epochs": 1,
            "validation_freq": 10**9,
            "logging_freq": 10**9,
            "early_stopping_metric": "loss",
        },
        "testing": {"eval_metrics": ["bleu"]},
        "model": {
            "tied_embeddings": True,
            "tied_softmax": True,
            "encoder": stack | {"num_layers": shape["encoder_layers"]},
            "decoder": stack | {"num_layers": shape["decoder_layers"]},
        },
    }


def prepare(folder: str, config: dict[str, Any]) -> Work:
    """Each round is an epoch of the sample, timed by Joey's own log so that saving is left out."""
    torch.set_flush_denormal(True)
    home = Path(folder) / "joey"
    home.mkdir()
    pairs = [p for batch in json.loads((Path(folder) / "batches.json").read_text()) for p in batch]
    for side, name in enumerate(("src", "trg")):
        lines = (" ".join(map(str, pair[side][:-1])) + "\n" for pair in pairs)
        (home / f"pairs.{name}").write_text("".join(lines))
    (home / "vocab.txt").write_text("\n".join(map(str, range(4, config["data"]["vocab_size"]))))
    logging.disable(logging.INFO)
    args = parse_global_args(_settings(home, config), rank=0, mode="train")
    model, train, dev, _ = build(args, rank=0, mode="train")
    for module in model.modules():  # as in ours, no dropout on attention weights
        if type(module).__name__ == "MultiHeadedAttention":
            module.dropout.p = 0.0
        elif type(module).__name__ == "PositionwiseFeedForward":
            module.pwff_layer[2].p = 0.0
    shared = ("model_dir", "device", "n_gpu", "num_workers", "autocast", "seed")
    trainer = TrainManager(
        model=model,
        rank=0,
        train_args=args.train,
        dev_args=set_validation_args(args.test),
        **{name: getattr(args, name) for name in shared},
    )
    log: list[str] = []

    def keep(record: logging.LogRecord) -> bool:
        log.append(record.getMessage())
        return False

    logging.getLogger("joeynmt.training").addFilter(keep)
    logging.disable(logging.NOTSET)
    trainer._save_checkpoint = lambda *_: None

    def epoch() -> dict[str, Any]:
        steps = trainer.stats.steps
        trainer.train_and_validate(train, dev)
        tokens, seconds = re.findall(r"tokens: (\d+), ([\d.]+)\[sec\]", "\n".join(log))[-1]
        return {
            "amount": int(tokens),
            "seconds": float(seconds),
            "steps": trainer.stats.steps - steps,
            "parameters": sum(p.numel() for p in model.parameters()),
        }

    return epoch


if __name__ == "__main__":
    serve(prepare, "joeynmt", "torch")
