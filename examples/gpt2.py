"""Continue a prompt with a GPT-2 family model, after fine-tuning it on a text file if asked.

python examples/gpt2.py --model distilbert/distilgpt2 --prompt "The tensor was" --tokens 20
python examples/gpt2.py --model FOLDER --train notes.txt --steps 100 --save tuned --prompt "Today"
"""

import argparse
import itertools
import json
import math
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from tqdm import tqdm

import shapetape as st
from shapetape import Dim, Index1D, Index2D, Tape, Tensor0D, Tensor3D, Tensor4D, nn, optim
from shapetape.data import Batch, DataLoader

T = TypeVar("T", bound=Tape)

DESCRIPTIONS = ["config.json", "tokenizer.json", "vocab.json", "merges.txt"]
ACTIVATIONS: dict[str, Callable[[], nn.GELU | nn.ReLU]] = {
    "gelu_new": lambda: nn.GELU("tanh"),
    "gelu_pytorch_tanh": lambda: nn.GELU("tanh"),
    "gelu": nn.GELU,
    "relu": nn.ReLU,
}
# Checkpoints hold these layers' weights as (in, out).
TRANSPOSED = ("c_attn.weight", "c_proj.weight", "c_fc.weight")


class Seq(Dim, varying=True): ...


class Width(Dim): ...


class Heads(Dim): ...


class HeadWidth(Dim): ...


class Vocab(Dim): ...


class Slots(Dim): ...


@dataclass(frozen=True)
class Config:
    """What a checkpoint's config.json says of the model."""

    vocab: Vocab
    width: Width
    heads: Heads
    inner: int
    layers: int
    context: int
    activation: str = "gelu_new"
    eps: float = 1e-5
    scaled: bool = True
    scaled_by_depth: bool = False
    tied: bool = True
    dropout: float = 0.1
    end_token: int | None = None

    @classmethod
    def read(cls, path: Path) -> "Config":
        """The file's settings, with GPT-2's own for those that it leaves out."""
        given: dict[str, Any] = json.loads(path.read_bytes())
        if given.get("model_type", "gpt2") != "gpt2":
            raise ValueError(f"{path} describes a {given['model_type']} model, not one of the GPT-2 family")
        if (activation := given.get("activation_function", cls.activation)) not in ACTIVATIONS:
            raise ValueError(f"{path}: the activation {activation!r} is not among {', '.join(ACTIVATIONS)}")
        width, heads = Width(given.get("n_embd", 768)), Heads(given.get("n_head", 12))
        if not heads or width % heads:
            raise ValueError(f"{path}: width {width} does not split into {heads} heads")
        return cls(
            vocab=Vocab(given.get("vocab_size", 50257)),
            width=width,
            heads=heads,
            inner=given.get("n_inner") or 4 * width,
            layers=given.get("n_layer", 12),
            context=given.get("n_positions", 1024),
            activation=activation,
            eps=given.get("layer_norm_epsilon", cls.eps),
            scaled=given.get("scale_attn_weights", cls.scaled),
            scaled_by_depth=given.get("scale_attn_by_inverse_layer_idx", cls.scaled_by_depth),
            tied=given.get("tie_word_embeddings", cls.tied),
            dropout=given.get("resid_pdrop", cls.dropout),
            end_token=given.get("eos_token_id"),
        )

    @property
    def head_width(self) -> HeadWidth:
        """The share of the width that each head has."""
        return HeadWidth(self.width // self.heads)


class Cache:
    """One layer's keys and values so far. Its size is fixed, so one compiled step serves every token."""

    def __init__(self, config: Config, batch: Batch, slots: Slots) -> None:
        self.keys = st.zeros(batch, config.heads, slots, config.head_width)
        self.values = st.zeros(batch, config.heads, slots, config.head_width)

    def attend(
        self,
        q: Tensor4D[Batch, Heads, Seq, HeadWidth, T],
        k: Tensor4D[Batch, Heads, Seq, HeadWidth, T],
        v: Tensor4D[Batch, Heads, Seq, HeadWidth, T],
        positions: Index1D[Seq],
        scale: float,
    ) -> Tensor4D[Batch, Heads, Seq, HeadWidth, T]:
        """Store the new keys and values at `positions`, and let each query read up to its own."""
        self.keys[:, :, positions] = k.detach()
        self.values[:, :, positions] = v.detach()
        slots = self.keys.size(Slots)
        visible = st.arange(slots) <= positions.broadcast_to(positions.size(Seq), slots, axis=1)
        return nn.attention(q, self.keys, self.values, visible, scale=scale)


class Attention(nn.Module):
    """Causal self-attention."""

    def __init__(self, config: Config, depth: int) -> None:
        self.heads, self.head_width = config.heads, config.head_width
        self.scale = 1 / math.sqrt(config.head_width) if config.scaled else 1.0
        self.scale /= depth + 1 if config.scaled_by_depth else 1
        self.c_attn = nn.Linear(config.width, 3 * config.heads * config.head_width)
        self.c_proj = nn.Linear(config.heads * config.head_width, config.width)

    def forward(
        self, x: Tensor3D[Batch, Seq, Width, T], positions: Index1D[Seq], cache: Cache | None
    ) -> Tensor3D[Batch, Seq, Width, T]:
        batch, seq, _ = x.shape
        q, k, v = (
            part.reshape(batch, seq, self.heads, self.head_width).transpose(Seq, Heads)
            for part in self.c_attn(x).chunk(3, axis=-1)
        )
        if cache is None:
            mixed = nn.attention(q, k, v, causal=True, scale=self.scale)
        else:
            mixed = cache.attend(q, k, v, positions, self.scale)
        return self.c_proj(mixed.transpose(Heads, Seq).flatten(2))


class FeedForward(nn.Module):
    """The part of a block that treats each position alone."""

    def __init__(self, config: Config) -> None:
        self.c_fc = nn.Linear(config.width, config.inner)
        self.activation = ACTIVATIONS[config.activation]()
        self.c_proj = nn.Linear(config.inner, config.width)

    def forward(self, x: Tensor3D[Batch, Seq, Width, T]) -> Tensor3D[Batch, Seq, Width, T]:
        return self.c_proj(self.activation(self.c_fc(x)))


class Block(nn.Module):
    """Attention and a feed-forward network, each on a normalised copy of the residual stream."""

    def __init__(self, config: Config, depth: int) -> None:
        self.ln_1 = nn.LayerNorm(config.width, config.eps)
        self.attn = Attention(config, depth)
        self.ln_2 = nn.LayerNorm(config.width, config.eps)
        self.mlp = FeedForward(config)
        self.dropout = nn.Dropout(config.dropout)

    def forward(
        self, x: Tensor3D[Batch, Seq, Width, T], positions: Index1D[Seq], cache: Cache | None
    ) -> Tensor3D[Batch, Seq, Width, T]:
        x = x + self.dropout(self.attn(self.ln_1(x), positions, cache))
        return x + self.dropout(self.mlp(self.ln_2(x)))


class GPT2(nn.Module):
    """The language model, under the parameter names of its published checkpoints."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.wte = nn.Embedding(config.vocab, config.width)
        self.wpe = nn.Embedding(config.context, config.width)
        self.dropout = nn.Dropout(config.dropout)
        self.h = [Block(config, depth) for depth in range(config.layers)]
        self.ln_f = nn.LayerNorm(config.width, config.eps)
        self.lm_head = nn.Linear(config.width, config.vocab, bias=False)
        if config.tied:
            self.lm_head.weight = self.wte.weight

    def features(
        self, tokens: Index2D[Batch, Seq, T], positions: Index1D[Seq], caches: Sequence[Cache | None]
    ) -> Tensor3D[Batch, Seq, Width, T]:
        """What the last layer sees. The positions join the tape, so that their embedding learns too."""
        x = self.dropout(self.wte(tokens) + self.wpe(positions.put_tape(tokens.tape)))
        for block, cache in zip(self.h, caches):
            x = block(x, positions, cache)
        return self.ln_f(x)

    def forward(self, tokens: Index2D[Batch, Seq, T]) -> Tensor3D[Batch, Seq, Vocab, T]:
        return self.lm_head(self.features(tokens, st.arange(tokens.size(Seq)), [None] * len(self.h)))


def locate(name: str) -> Path:
    """A folder as it is, or the download of a model on the Hugging Face hub."""
    if Path(name).is_dir():
        return Path(name)
    return Path(snapshot_download(name, allow_patterns=[*DESCRIPTIONS, "model*.safetensors"]))


def load_model(folder: Path) -> GPT2:
    """The model in a folder of config.json and one or more safetensors files."""
    model = GPT2(Config.read(folder / "config.json"))
    if not (paths := [*folder.glob("model.safetensors")] or sorted(folder.glob("model-*.safetensors"))):
        raise FileNotFoundError(f"{folder} has no model.safetensors")
    weights = {
        name.removeprefix("transformer."): weight.transpose() if name.endswith(TRANSPOSED) else weight
        for path in paths
        for name, weight in st.load(path).items()
        if not name.endswith((".attn.bias", ".attn.masked_bias"))  # Stored causal masks.
    }
    model.load_state_dict(weights)
    return model


def save_model(model: GPT2, source: Path, folder: Path) -> None:
    """Write a folder that `load_model` reads, with the configuration and the tokenizer of `source`."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in DESCRIPTIONS:
        if (source / name).exists() and not source.samefile(folder):
            shutil.copyfile(source / name, folder / name)
    weights = {
        name if name.startswith("lm_head") else f"transformer.{name}": x.transpose()
        if name.endswith(TRANSPOSED)
        else x
        for name, x in model.named_parameters()
    }
    st.save(weights, folder / "model.safetensors")


def load_tokenizer(folder: Path) -> Tokenizer:
    """The tokenizer in a folder, as one file or as the older two."""
    if (folder / "tokenizer.json").exists():
        return Tokenizer.from_file(str(folder / "tokenizer.json"))
    if not ((folder / "vocab.json").exists() and (folder / "merges.txt").exists()):
        raise FileNotFoundError(f"{folder} has neither tokenizer.json nor vocab.json and merges.txt")
    tokenizer = Tokenizer(models.BPE.from_file(str(folder / "vocab.json"), str(folder / "merges.txt")))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|endoftext|>"])
    return tokenizer


def generate(model: GPT2, prompt: Sequence[int], count: int) -> Iterator[int]:
    """The likeliest next token, `count` times over or until the model ends the text."""
    config, length = model.config, len(prompt) + count - 1
    if length > config.context:
        raise ValueError(f"{len(prompt)} tokens and {count} more exceed the context of {config.context}")
    caches = [Cache(config, Batch(1), Slots(length)) for _ in model.h]

    def predict(tokens: Index2D[Batch, Seq], positions: Index1D[Seq]) -> Index1D[Batch]:
        return model.lm_head(model.features(tokens, positions, caches)[:, -1]).argmax(axis=Vocab)

    # The prompt is read once, which would not repay compiling for its length.
    step, compiled = predict, st.compile(predict)
    new, seen = list(prompt), 0
    for _ in range(count):
        token = int(step(Index2D[Batch, Seq]([new]), Index1D[Seq](range(seen, seen + len(new)))))
        if token == config.end_token:
            return
        yield token
        step, new, seen = compiled, [token], seen + len(new)


def fine_tune(
    model: GPT2, tokens: Sequence[int], steps: int, batch_size: int, length: int, lr: float
) -> list[float]:
    """Train on windows of `length` tokens, and return the loss at each step."""
    length = min(length, model.config.context, len(tokens) - 1)
    if length < 1:
        raise ValueError("the text to train on must have at least two tokens")
    windows = np.lib.stride_tricks.sliding_window_view(np.array(tokens), length + 1)
    types = (Index2D[Batch, Seq], Index2D[Batch, Seq])
    size = min(batch_size, len(windows))
    loader = DataLoader((windows[:, :-1], windows[:, 1:]), size, shuffle=True, drop_last=True, types=types)
    optimizer = optim.AdamW(model, lr=lr)
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=steps, warmup=steps // 10)

    @st.compile
    def step(inputs: Index2D[Batch, Seq], targets: Index2D[Batch, Seq]) -> Tensor0D:
        loss = nn.cross_entropy(model(inputs.trace()), targets)
        grads = loss.backward(wrt=model)
        optim.clip_grad_norm_(grads, model, max_norm=1.0)
        optimizer.step(grads)
        schedule.step()
        return loss.detach()

    losses = []
    batches = itertools.islice(itertools.chain.from_iterable(itertools.repeat(loader)), steps)
    for inputs, targets in (bar := tqdm(batches, total=steps, unit="step")):
        losses.append(step(inputs, targets).item())
        bar.set_postfix(loss=f"{losses[-1]:.3f}", refresh=False)
    return losses


def run(args: argparse.Namespace) -> None:
    """Load, fine-tune, save and generate, as the command line asks."""
    folder = locate(args.model)
    model, tokenizer = load_model(folder), load_tokenizer(folder)
    if args.train:
        st.seed(args.seed)
        tokens = tokenizer.encode(args.train.read_text(encoding="utf-8-sig")).ids
        fine_tune(model, tokens, args.steps, args.batch_size, args.length, args.lr)
    if args.save:
        save_model(model, folder, args.save)
    prompt = tokenizer.encode(args.prompt).ids
    # With no prompt, the model starts a document.
    continuation = generate(model, prompt or [model.config.end_token or 0], args.tokens)
    print(tokenizer.decode([*prompt, *continuation], skip_special_tokens=False))


def main() -> None:
    """Read the command line and run it."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on the hub, or a folder")
    parser.add_argument("--prompt", default="")
    parser.add_argument("--tokens", type=int, default=20, help="how many tokens to add")
    parser.add_argument("--train", type=Path, metavar="FILE", help="fine-tune on this UTF-8 text first")
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--length", type=int, default=64, help="tokens in each training window")
    parser.add_argument("--lr", type=float, default=5e-5)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="write the model there")
    args = parser.parse_args()
    if args.tokens < 0 or args.steps < 1:
        parser.error("--tokens cannot be negative, and --steps must be at least 1")
    try:
        run(args)
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
