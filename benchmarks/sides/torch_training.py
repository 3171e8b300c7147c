"""PyTorch's nn.Transformer on ready-made, length-bucketed batches."""

import json
import random
from pathlib import Path
from typing import Any

import torch
from torch import nn

from benchmarks.sides.serve import Work, serve

PAD, BOS = 0, 2


def prepare(folder: str, config: dict[str, Any]) -> Work:
    """Each round is an epoch of the sample."""
    torch.set_flush_denormal(True)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    shape, train = config["model"], config["train"]
    width = shape["width"]
    layers = shape["encoder_layers"], shape["decoder_layers"]
    body = nn.Transformer(
        width, shape["heads"], *layers, shape["ff_width"], 0.0, batch_first=True, norm_first=True
    )
    # Dropout only where ours has it: PyTorch's default adds two more, and they are slow.
    for name, module in body.named_modules():
        if name.endswith(("dropout1", "dropout2", "dropout3")):
            module.p = shape["dropout"]
    table = nn.Embedding(config["data"]["vocab_size"], width)
    nn.init.normal_(table.weight, std=width**-0.5)
    parameters = list(nn.ModuleList([body, table]).to(device).parameters())
    optimiser = torch.optim.RMSprop(parameters, 3e-4, train["rms_decay"], foreach=True)
    angles = torch.arange(1024)[:, None] * 10_000 ** -(torch.arange(width // 2) / (width // 2))
    positions = torch.cat([angles.sin(), angles.cos()], 1).to(device)

    def padded(rows: list[list[int]]) -> torch.Tensor:
        return nn.utils.rnn.pad_sequence([torch.tensor(r) for r in rows], True, PAD).to(device)

    batches = [
        (padded([s for s, _ in batch]), padded([[BOS, *t] for _, t in batch]))
        for batch in json.loads((Path(folder) / "batches.json").read_text())
    ]
    tokens = sum(int((target[:, 1:] != PAD).sum()) for _, target in batches)

    def embed(ids: torch.Tensor) -> torch.Tensor:
        x = table(ids) * width**0.5 + positions[: ids.shape[1]]
        return nn.functional.dropout(x, shape["dropout"])

    def epoch() -> dict[str, Any]:
        random.shuffle(batches)
        for source, target in batches:
            with torch.autocast(device.type, torch.bfloat16, enabled=shape["dtype"] == "bfloat16"):
                states = body(
                    embed(source),
                    embed(target[:, :-1]),
                    tgt_mask=body.generate_square_subsequent_mask(target.shape[1] - 1, device),
                    tgt_is_causal=True,
                    src_key_padding_mask=source == PAD,
                    memory_key_padding_mask=source == PAD,
                )
                loss = nn.functional.cross_entropy(
                    states.flatten(0, 1) @ table.weight.T,
                    target[:, 1:].flatten(),
                    ignore_index=PAD,
                    label_smoothing=train["label_smoothing"],
                )
            optimiser.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(parameters, train["clip_norm"], foreach=True)
            optimiser.step()
        size = sum(p.numel() for p in parameters)
        return {"amount": tokens, "steps": len(batches), "loss": loss.item(), "parameters": size}

    return epoch


if __name__ == "__main__":
    serve(prepare, "torch")
