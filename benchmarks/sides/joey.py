"""Setting up Joey NMT's own model, data and trainer."""

import logging
from pathlib import Path
from typing import Any

import torch
from joeynmt.config import parse_global_args, set_validation_args
from joeynmt.prediction import prepare as build
from joeynmt.training import TrainManager

SPECIAL = {"unk": "<unk>", "pad": "<pad>", "bos": "<s>", "eos": "</s>"}


def _settings(
    home: Path, shape: dict[str, Any], side: dict[str, Any], training: dict[str, Any]
) -> dict[str, Any]:
    side = side | {"voc_file": str(home / "vocab.txt"), "normalize": False}
    stack = {
        "type": "transformer",
        "num_heads": shape["heads"],
        "embeddings": {"embedding_dim": shape["width"], "scale": True, "dropout": shape["dropout"]},
        "hidden_size": shape["width"],
        "ff_size": shape["ff_width"],
        "dropout": shape["dropout"],
        "layer_norm": "pre",
    }
    symbols: dict[str, Any] = {f"{name}_token": token for name, token in SPECIAL.items()}
    symbols |= {f"{name}_id": number for number, name in enumerate(SPECIAL)}
    always = {"batch_type": "token", "normalization": "tokens", "scheduling": "exponential"}
    always["early_stopping_metric"] = "loss"
    never = dict.fromkeys(("logging_freq", "validation_freq"), 10**9)
    return {
        "name": "benchmark",
        "joeynmt_version": "2.3.0",
        "model_dir": str(home / "run"),
        "use_cuda": torch.cuda.is_available(),
        "data": {
            "train": str(home / "train"),
            "dev": str(home / "valid"),
            "dataset_type": "plain",
            "src": side | {"lang": "src"},
            "trg": side | {"lang": "trg"},
            "special_symbols": symbols | {"sep_token": None, "sep_id": None, "lang_tags": []},
        },
        "training": always | never | training,
        "testing": {"eval_metrics": ["bleu"], "max_output_length": 50, "batch_size": 16},
        "model": {
            "tied_embeddings": True,
            "tied_softmax": True,
            "embed_initializer": "normal",
            "embed_init_weight": shape["width"] ** -0.5,
            "encoder": stack | {"num_layers": shape["encoder_layers"]},
            "decoder": stack | {"num_layers": shape["decoder_layers"]},
        },
    }


def set_up(
    home: Path, shape: dict[str, Any], side: dict[str, Any], training: dict[str, Any]
) -> tuple[Any, Any, Any]:
    """A trainer that saves nothing, and its two sets, from the files in `home`."""
    (home / "run").mkdir()
    torch.set_flush_denormal(True)
    logging.disable(logging.INFO)
    args = parse_global_args(_settings(home, shape, side, training), rank=0, mode="train")
    model, train, valid, _ = build(args, rank=0, mode="train")
    for module in model.modules():  # as in ours, no dropout inside a block, where it is slow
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
    trainer._save_checkpoint = lambda *_: None
    return trainer, train, valid
