"""Writing Marian's files, and running its network in NumPy, without any of the product's code."""

import io
import struct

import numpy as np
import sentencepiece as spm
import yaml
from scipy.special import expit, log_softmax, softmax

from dhaa_jax.data.corpus.readers.demo import demo_pairs

CONFIG = "special:model.yml"


def vocabulary(sides, size=256, **options):
    """A SentencePiece model of the demo corpus with Marian's ids, filled up with made-up pieces."""
    proto = io.BytesIO()
    spm.SentencePieceTrainer.train(
        sentence_iterator=(pair[side] for pair in demo_pairs(500) for side in sides),
        model_writer=proto,
        vocab_size=size,
        hard_vocab_limit=False,
        **{"eos_id": 0, "unk_id": 1, "bos_id": -1, "minloglevel": 2, "num_threads": 1} | options,
    )
    for i in range(len(spm.SentencePieceProcessor(model_proto=proto.getvalue())), size):
        # In the protocol buffer, field 1 repeats and holds a piece's text and its score.
        piece = b"\x0a\x06" + f"x{i:05}".encode() + b"\x15" + struct.pack("<f", -20)
        proto.write(bytes([0x0A, len(piece)]) + piece)
    return proto.getvalue()


def random_tensors(pieces, width=16, ff_width=24, layers=(1, 2), heads=4, ssru=True, **settings):
    """The arrays of a .npz. `pieces` holds one vocabulary's size, or a source's and a target's."""
    rng, tensors = np.random.default_rng(0), {}

    def add(name, rows, columns, mean=0.0):
        spread = columns**-0.5 if "Wemb" in name else 0.2 if rows == 1 else rows**-0.5
        tensors[name] = mean + spread * rng.standard_normal((rows, columns), np.float32)

    def block(name, norm, maps):
        for suffix, inputs, outputs in maps:
            add(f"{name}_W{suffix}", inputs, outputs)
            if suffix:
                add(f"{name}_b{suffix}", 1, outputs)
        add(f"{name}_{norm}_ln_scale", 1, width, 1.0)
        add(f"{name}_{norm}_ln_bias", 1, width)

    names = ["Wemb"] if len(pieces) == 1 else ["encoder_Wemb", "decoder_Wemb"]
    for name, size in zip(names, pieces, strict=True):
        add(name, size, width)
    add("decoder_ff_logit_out_b", 1, pieces[-1])
    attention = [(suffix, width, width) for suffix in "qkvo"]
    for stack, depth in zip(("encoder", "decoder"), layers, strict=True):
        for layer in (f"{stack}_l{i + 1}" for i in range(depth)):
            if ssru and stack == "decoder":
                block(f"{layer}_rnn", "ffn", [("", width, width), ("f", width, width)])
            else:
                block(f"{layer}_self", "Wo", attention)
            if stack == "decoder":
                block(f"{layer}_context", "Wo", attention)
            block(f"{layer}_ffn", "ffn", [("1", width, ff_width), ("2", ff_width, width)])
    config = {
        "type": "transformer",
        "enc-depth": layers[0],
        "dec-depth": layers[1],
        "transformer-heads": heads,
        "transformer-decoder-autoreg": "rnn" if ssru else "self-attention",
        "dec-cell": "ssru" if ssru else "gru",
        "tied-embeddings-all" if len(pieces) == 1 else "tied-embeddings": True,
    }
    return tensors | {CONFIG: np.frombuffer(yaml.dump(config | settings).encode() + b"\0", "i1")}


def _quantised(array):
    multiplier = np.float32(127) / np.abs(array).max()
    return np.rint(array * multiplier).astype(np.int8), multiplier


def _is_matrix(name):
    return "Wemb" in name or "_W" in name[-3:]


def rounded(tensors):
    """The tensors as an int8 file holds them."""
    return tensors | {k: np.divide(*_quantised(x)) for k, x in tensors.items() if _is_matrix(k)}


def int8_file(tensors, largest_inputs=None, terminator=b""):
    """The bytes of an .intgemm.alphas.bin, with input scales for what `forward` recorded."""
    largest = (largest_inputs or {}).get
    alphas = {
        f"{name}_QuantMultA": np.full((1, 1), 127 / largest(name, largest("output", 10)), "f")
        for name in [*tensors, *["none"] * ("Wemb" in tensors)]
        if name == "none" or (_is_matrix(name) and name != "encoder_Wemb")
    }
    items = []
    for name, array in (tensors | alphas).items():
        if name == CONFIG:
            continue
        kind, data = 0x0404, array.astype("<f4").tobytes()
        if _is_matrix(name):
            values, multiplier = _quantised(array)
            kind = 0x4101
            data = (values if "Wemb" in name else values.T).tobytes() + multiplier.tobytes()
        items.append((name, kind, array.shape, data + bytes(-len(data) % 256)))
    text = tensors[CONFIG].tobytes().rstrip(b"\0") + terminator
    items.append((CONFIG, 0x0101, (len(text),), text))
    header = struct.pack("<2Q", 1, len(items))
    for name, kind, shape, data in items:
        header += struct.pack("<4Q", len(name) + 1, kind, len(shape), len(data))
    header += b"".join(name.encode() + b"\0" for name, *_ in items)
    header += b"".join(struct.pack(f"<{len(shape)}i", *shape) for _, _, shape, _ in items)
    padding = 256 - (len(header) + 8) % 256
    return b"".join([header, struct.pack("<Q", padding), bytes(padding), *(i[3] for i in items)])


def npz_file(tensors):
    data = io.BytesIO()
    np.savez(data, **tensors)
    return data.getvalue()


def forward(tensors, source, target, largest_inputs=None):
    """The log-probabilities after each prefix of `target`, and the alignment head's attention.

    `largest_inputs` is updated with the largest value that each matrix is given.
    """
    seen = {} if largest_inputs is None else largest_inputs
    config = yaml.safe_load(tensors[CONFIG].tobytes().rstrip(b"\0"))
    table = tensors.get("Wemb", tensors.get("decoder_Wemb"))
    width, heads = table.shape[1], config["transformer-heads"]

    def with_positions(x):
        rates = 10_000 ** (-np.arange(width // 2) / (width // 2 - 1))
        angles = np.arange(len(x))[:, None] * rates
        return x * width**0.5 + np.hstack([np.sin(angles), np.cos(angles)])

    def record(name, x):
        seen[name] = max(seen.get(name, 0), np.abs(x).max())

    def linear(name, suffix, x):
        record(f"{name}_W{suffix}", x)
        return x @ tensors[f"{name}_W{suffix}"] + tensors.get(f"{name}_b{suffix}", 0)

    def norm(name, x):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-6)
        return x * tensors[f"{name}_ln_scale"] + tensors[f"{name}_ln_bias"]

    def attend(name, x, memory, mask=0):
        query, key, value = (
            np.array(np.hsplit(linear(name, suffix, y), heads))
            for suffix, y in zip("qkv", (x, memory, memory), strict=True)
        )
        weights = softmax(query @ key.swapaxes(1, 2) / (width / heads) ** 0.5 + mask, -1)
        return norm(f"{name}_Wo", x + linear(name, "o", np.hstack(weights @ value))), weights[0]

    def recur(name, x):
        states = [0]
        for gate, new in zip(expit(linear(name, "f", x)), linear(name, "", x), strict=True):
            states.append(gate * states[-1] + (1 - gate) * new)
        return norm(f"{name}_ffn", x + np.maximum(states[1:], 0))

    def feed(name, x):
        return norm(f"{name}_ffn", x + linear(name, "2", np.maximum(linear(name, "1", x), 0)))

    x = with_positions(tensors.get("encoder_Wemb", table)[source])
    for layer in (f"encoder_l{i + 1}" for i in range(config["enc-depth"])):
        x = feed(f"{layer}_ffn", attend(f"{layer}_self", x, x)[0])
    y = with_positions(np.vstack([np.zeros(width), table[target]]))
    for layer in (f"decoder_l{i + 1}" for i in range(config["dec-depth"])):
        if f"{layer}_rnn_W" in tensors:
            y = recur(f"{layer}_rnn", y)
        else:
            y, _ = attend(f"{layer}_self", y, y, np.where(np.tri(len(y)), 0, -np.inf))
        y, alignment = attend(f"{layer}_context", y, x)
        y = feed(f"{layer}_ffn", y)
    record("output", y)
    return log_softmax(y @ table.T + tensors["decoder_ff_logit_out_b"], 1), alignment
