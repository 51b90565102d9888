"""Chat with a Llama-family model, fine-tune it with LoRA, or export it to ONNX.

python examples/llama.py --prompt "Why is the sky blue?"
python examples/llama.py --train chats.jsonl --save adapters.safetensors
python examples/llama.py --adapters adapters.safetensors --export model.onnx

With nothing else to do, it answers each line that you type.
"""

import argparse
import itertools
import json
import math
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np
from huggingface_hub import snapshot_download
from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream
from tqdm import tqdm

import shapetape as st
from shapetape import Dim, Index1D, Index2D, Tape, Tensor0D, Tensor1D, Tensor2D, Tensor3D, Tensor4D, nn, optim
from shapetape.data import Batch, DataLoader


class Seq(Dim, varying=True): ...


class Past(Dim, varying=True): ...


T = TypeVar("T", bound=Tape)
Features: TypeAlias = Tensor3D[Batch, Seq, int, T]
Heads: TypeAlias = Tensor4D[Batch, int, Seq, int, T]
Message: TypeAlias = dict[str, str]

FAMILY = ("llama", "mistral", "qwen2")
# The label of a token that is not to be learned.
IGNORED = -100
# A prompt is read this many tokens at a time, which bounds the memory. A cache starts at this size.
CHUNK = 256


@dataclass(frozen=True)
class Config:
    """What a checkpoint's config.json says of the model.

    mypy checks the model for any sizes, and also at these defaults, which are those of SmolLM2-135M.
    """

    vocab: int = 49152
    width: int = 576
    inner: int = 1536
    layers: int = 30
    heads: int = 9
    kv_heads: int = 3
    head_width: int = 64
    context: int = 8192
    eps: float = 1e-6
    tied: bool = False
    qkv_bias: bool = False
    output_bias: bool = False
    mlp_bias: bool = False
    rope_theta: float = 10000.0
    # Rotations are slowed by `rope_factor`: in full if they take more than the second of `rope_periods`
    # tokens, and not at all if they take less than the first. Without periods, all of them are.
    rope_factor: float = 1.0
    rope_periods: tuple[float, float] | None = None
    end_tokens: tuple[int, ...] = ()

    @classmethod
    def read(cls, path: Path) -> "Config":
        """The file's settings. One that this model cannot follow is an error."""
        given: dict[str, Any] = json.loads(path.read_bytes())
        rope: dict[str, Any] = given.get("rope_scaling") or given.get("rope_parameters") or {}
        family, scaling = given.get("model_type"), rope.get("rope_type", rope.get("type", "default"))
        for setting, value, known in (
            ("model_type", family, FAMILY),
            ("hidden_act", given.get("hidden_act", "silu"), ("silu",)),
            # Within the context, dynamic scaling changes nothing.
            ("rope_type", scaling, ("default", "dynamic", "linear", "llama3")),
            ("quantization_config", given.get("quantization_config"), (None,)),
        ):
            if value not in known:
                raise ValueError(f"{path}: {setting} is {value!r}, which is not among {known}")
        # A sliding window hides nothing from a text that fits in it.
        window = given.get("use_sliding_window", family == "mistral") and given.get("sliding_window")
        ends = given.get("eos_token_id")
        try:
            heads, context = given["num_attention_heads"], given["max_position_embeddings"]
            periods = None
            if scaling == "llama3":
                trained = rope["original_max_position_embeddings"]
                periods = trained / rope["high_freq_factor"], trained / rope["low_freq_factor"]
            return cls(
                vocab=given["vocab_size"],
                width=given["hidden_size"],
                inner=given["intermediate_size"],
                layers=given["num_hidden_layers"],
                heads=heads,
                kv_heads=given.get("num_key_value_heads") or heads,
                head_width=given.get("head_dim") or given["hidden_size"] // heads,
                context=min(context, window or context),
                eps=given.get("rms_norm_eps", cls.eps),
                tied=given.get("tie_word_embeddings", cls.tied),
                qkv_bias=given.get("attention_bias", family == "qwen2"),
                output_bias=given.get("attention_bias", False),
                mlp_bias=given.get("mlp_bias", False),
                rope_theta=rope.get("rope_theta", given.get("rope_theta", cls.rope_theta)),
                rope_factor=rope["factor"] if scaling in ("linear", "llama3") else 1.0,
                rope_periods=periods,
                end_tokens=(ends,) if isinstance(ends, int) else tuple(ends or ()),
            )
        except KeyError as error:
            raise ValueError(f"{path} lacks the setting {error}") from None


class Rotation:
    """Rotary position embedding: each pair of features turns with the position, at a rate of its own."""

    def __init__(self, config: Config, positions: Index1D[Seq]) -> None:
        # In float32 whatever the model's dtype: bfloat16 cannot tell position 256 from 257.
        pairs = st.arange(config.head_width // 2, dtype="float32")
        rates = config.rope_theta ** (pairs * -2 / config.head_width)
        slowed = rates / config.rope_factor
        if config.rope_periods is not None:
            fast, slow = (2 * math.pi / period for period in config.rope_periods)
            slowed = slowed.lerp(rates, ((rates - slow) / (fast - slow)).clamp(0, 1))
        angles = positions.to("float32")[:, None] * slowed[None, :]
        self.cos, self.sin = angles.cos(), angles.sin()

    def __call__(self, x: Heads[T]) -> Heads[T]:
        a, b = x.chunk(2, axis=-1)
        return st.concat(a * self.cos - b * self.sin, b * self.cos + a * self.sin, axis=-1).to(x.dtype)


class Cache:
    """One layer's keys and values, in a fixed number of slots, so one compiled step serves every token."""

    def __init__(self, config: Config, slots: int, dtype: np.dtype[Any]) -> None:
        self.keys = st.zeros(Batch(1), config.kv_heads, slots, config.head_width, dtype=dtype)
        self.values = st.zeros(Batch(1), config.kv_heads, slots, config.head_width, dtype=dtype)

    def attend(self, q: Heads[T], k: Heads[T], v: Heads[T], positions: Index1D[Seq]) -> Heads[T]:
        """Store the new keys and values at `positions`, and let each query read up to its own."""
        self.keys[:, :, positions] = k.detach()
        self.values[:, :, positions] = v.detach()
        visible = st.arange(self.keys.shape[2])[None, :] <= positions[:, None]
        return nn.attention(q, self.keys, self.values, visible)


class GrowingCache:
    """The same for an exported model, which takes the past as an input and returns it longer."""

    def __init__(self, keys: Tensor4D[Batch, int, int, int], values: Tensor4D[Batch, int, int, int]) -> None:
        self.keys, self.values = keys, values

    def attend(self, q: Heads[T], k: Heads[T], v: Heads[T], positions: Index1D[Seq]) -> Heads[T]:
        """Append the new keys and values, and let each query read up to its own."""
        self.keys = st.concat(self.keys, k.detach(), axis=2)
        self.values = st.concat(self.values, v.detach(), axis=2)
        return nn.attention(q, self.keys, self.values, causal=True).to(q.dtype)


AnyCache: TypeAlias = Cache | GrowingCache | None


class Adapter(nn.Module):
    """A change of low rank to a linear layer (LoRA). It starts as none."""

    def __init__(self, inputs: int, outputs: int, rank: int, dtype: np.dtype[Any]) -> None:
        self.down = nn.Linear(inputs, rank, bias=False, dtype=dtype)
        self.up = nn.Linear(rank, outputs, bias=False, dtype=dtype)
        self.up.weight.fill_(0)

    def forward(self, x: Features[T]) -> Features[T]:
        return self.up(self.down(x))


class Projection(nn.Module):
    """A linear layer, to which fine-tuning may add an adapter."""

    def __init__(self, inputs: int, outputs: int, bias: bool) -> None:
        self.base = nn.Linear(inputs, outputs, bias)
        self.lora: Adapter | None = None

    def adapt(self, rank: int) -> None:
        """Add the adapter."""
        self.lora = Adapter(self.base.in_features, self.base.out_features, rank, self.base.weight.dtype)

    def forward(self, x: Features[T]) -> Features[T]:
        y = self.base(x)
        return y if self.lora is None else y + self.lora(x)


class Attention(nn.Module):
    """Causal self-attention, in which a group of query heads shares each head of keys and values."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.q_proj = Projection(config.width, config.heads * config.head_width, config.qkv_bias)
        self.k_proj = Projection(config.width, config.kv_heads * config.head_width, config.qkv_bias)
        self.v_proj = Projection(config.width, config.kv_heads * config.head_width, config.qkv_bias)
        self.o_proj = Projection(config.heads * config.head_width, config.width, config.output_bias)

    def forward(
        self, x: Features[T], positions: Index1D[Seq], rotate: Rotation, cache: AnyCache
    ) -> Features[T]:
        batch, seq, _ = x.shape
        config = self.config
        q = self.q_proj(x).reshape(batch, seq, config.heads, config.head_width).transpose(1, 2)
        k = self.k_proj(x).reshape(batch, seq, config.kv_heads, config.head_width).transpose(1, 2)
        v = self.v_proj(x).reshape(batch, seq, config.kv_heads, config.head_width).transpose(1, 2)
        q, k = rotate(q), rotate(k)
        mixed = nn.attention(q, k, v, causal=True) if cache is None else cache.attend(q, k, v, positions)
        return self.o_proj(mixed.transpose(1, 2).flatten(2))


class FeedForward(nn.Module):
    """The gated network (SwiGLU) that treats each position alone."""

    def __init__(self, config: Config) -> None:
        self.gate_proj = nn.Linear(config.width, config.inner, config.mlp_bias)
        self.up_proj = nn.Linear(config.width, config.inner, config.mlp_bias)
        self.down_proj = nn.Linear(config.inner, config.width, config.mlp_bias)

    def forward(self, x: Features[T]) -> Features[T]:
        return self.down_proj(self.gate_proj(x).silu() * self.up_proj(x))


class Block(nn.Module):
    """Attention and a feed-forward network, each on a normalised copy of the residual stream."""

    def __init__(self, config: Config) -> None:
        self.input_layernorm = nn.RMSNorm(config.width, config.eps)
        self.self_attn = Attention(config)
        self.post_attention_layernorm = nn.RMSNorm(config.width, config.eps)
        self.mlp = FeedForward(config)

    def forward(
        self, x: Features[T], positions: Index1D[Seq], rotate: Rotation, cache: AnyCache
    ) -> Features[T]:
        x = x + self.self_attn(self.input_layernorm(x), positions, rotate, cache)
        return x + self.mlp(self.post_attention_layernorm(x))


class Llama(nn.Module):
    """The language model."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.embed_tokens = nn.Embedding(config.vocab, config.width)
        self.layers = [Block(config) for _ in range(config.layers)]
        self.norm = nn.RMSNorm(config.width, config.eps)
        self.lm_head = nn.Linear(config.width, config.vocab, bias=False)
        if config.tied:
            self.lm_head.weight = self.embed_tokens.weight

    def features(
        self, tokens: Index2D[Batch, Seq, T], positions: Index1D[Seq], caches: Sequence[AnyCache]
    ) -> Features[T]:
        """What the last layer sees."""
        x, rotate = self.embed_tokens(tokens), Rotation(self.config, positions)
        for block, cache in zip(self.layers, caches):
            x = block(x, positions, rotate, cache)
        return self.norm(x)

    def forward(self, tokens: Index2D[Batch, Seq, T]) -> Features[T]:
        """The logits of the token after each of `tokens`, in float32."""
        features = self.features(tokens, st.arange(tokens.shape[1]), [None] * len(self.layers))
        return self.lm_head(features).to("float32")

    def adapt(self, rank: int) -> None:
        """Freeze every weight, and add adapters to the projections of attention."""
        self.requires_grad_(False)
        for module in list(self.modules()):
            if isinstance(module, Projection):
                module.adapt(rank)


def locate(name: str) -> Path:
    """A folder as it is, or the download of a model on the Hugging Face hub."""
    if Path(name).is_dir():
        return Path(name)
    return Path(snapshot_download(name, allow_patterns=["*.json", "*.jinja", "model*.safetensors"]))


def load_model(folder: Path, dtype: str = "bfloat16") -> Llama:
    """The model in a folder of config.json and one or more safetensors files."""
    config, index = Config.read(folder / "config.json"), folder / "model.safetensors.index.json"
    with st.default_dtype(dtype), nn.skip_init():
        model = Llama(config)
    model.load(index if index.exists() else folder / "model.safetensors", rename=own_name)
    return model


def own_name(name: str) -> str | None:
    """What `Llama` calls a tensor of a published checkpoint. Older ones also hold the rates of rotation."""
    if name.endswith("rotary_emb.inv_freq"):
        return None
    return re.sub(r"\.[qkvo]_proj", r"\g<0>.base", name.removeprefix("model."))


def save_adapters(model: Llama, path: Path) -> None:
    """Write the few weights that fine-tuning has changed."""
    st.save({name: x for name, x in model.named_parameters() if ".lora." in name}, path)


def load_adapters(model: Llama, path: Path) -> None:
    """Give a model the adapters that `save_adapters` wrote."""
    model.adapt(rank=st.load(path, "layers.0.self_attn.q_proj.lora.down.weight").shape[0])
    base = {name: x for name, x in model.state_dict().items() if ".lora." not in name}
    model.load_state_dict(base | st.load(path))


class Generator:
    """Continues texts. It remembers the last one, so a conversation's earlier turns are not read again."""

    def __init__(self, model: Llama, temperature: float = 0.0, seed: int = 0) -> None:
        self.model, self.temperature, self.rng = model, temperature, np.random.default_rng(seed)
        self.seen: list[int] = []
        self.slots, self.step = CHUNK, st.compile(self.predict)
        self.caches = [Cache(model.config, CHUNK, model.lm_head.weight.dtype) for _ in model.layers]

    def predict(self, tokens: Index2D[Batch, Seq], positions: Index1D[Seq]) -> Tensor1D[int]:
        """The logits of the token after `tokens`."""
        return self.model.lm_head(self.model.features(tokens, positions, self.caches)[0, -1]).to("float32")

    def read(self, tokens: Sequence[int]) -> Tensor1D[int]:
        """`predict`, for tokens that follow those seen so far."""
        start, stop = len(self.seen), len(self.seen) + len(tokens)
        if stop > self.slots:
            # Each step reads every slot, so there are at most twice as many as the text needs.
            for cache in self.caches:
                cache.keys = st.concat(cache.keys, st.zeros_like(cache.keys), axis=2)
                cache.values = st.concat(cache.values, st.zeros_like(cache.values), axis=2)
            self.slots *= 2
        # A prompt is read once, which would not repay compiling for its length.
        predict = self.step if len(tokens) == 1 else self.predict
        logits = predict(Index2D[Batch, Seq]([tokens]), Index1D[Seq](range(start, stop)))
        self.seen += tokens
        return logits

    def __call__(self, prompt: Sequence[int], count: int) -> Iterator[int]:
        """Up to `count` more tokens, until the model ends the text or its context is full."""
        config = self.model.config
        if not 0 < len(prompt) < config.context:
            raise ValueError(f"a prompt must have from 1 to {config.context - 1} tokens, not {len(prompt)}")
        shared = itertools.takewhile(lambda pair: pair[0] == pair[1], zip(self.seen, prompt[:-1]))
        self.seen = [token for token, _ in shared]
        new = list(prompt[len(self.seen) :])
        for _ in range(min(count, config.context - len(prompt))):
            for start in range(0, len(new), CHUNK):
                logits = self.read(new[start : start + CHUNK])
            if self.temperature:
                token = int(st.multinomial(self.rng, (logits / self.temperature).softmax(-1), 1)[0])
            else:
                token = int(logits.argmax())
            if token in config.end_tokens:
                return
            yield token
            new = [token]


class Chat:
    """Turns conversations into tokens, by the template that came with the model."""

    def __init__(self, folder: Path) -> None:
        self.tokenizer = Tokenizer.from_buffer((folder / "tokenizer.json").read_bytes())
        settings = json.loads((folder / "tokenizer_config.json").read_bytes())
        self.markers = {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in settings.items()
            if name.endswith("_token")
        }
        file = folder / "chat_template.jinja"
        source = file.read_text(encoding="utf-8") if file.exists() else settings.get("chat_template")
        # The template is downloaded code, so it runs in a sandbox.
        sandbox = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        self.template = sandbox.from_string(source) if source else None

    def encode(self, messages: Sequence[Message]) -> list[int]:
        """The tokens of a conversation, up to the start of the answer if one is due."""
        if self.template is None:  # The model was not tuned for chat, and only continues text.
            return list(self.tokenizer.encode("".join(x["content"] for x in messages)).ids)
        due = messages[-1]["role"] != "assistant"
        text = self.template.render(messages=messages, add_generation_prompt=due, **self.markers)
        return list(self.tokenizer.encode(text, add_special_tokens=False).ids)

    def converse(self, generate: Generator, prompts: Iterable[str], count: int) -> None:
        """Print the answer to each prompt as it comes."""
        messages: list[Message] = []
        for prompt in prompts:
            messages.append({"role": "user", "content": prompt})
            answer, stream = "", DecodeStream(skip_special_tokens=True)
            for token in generate(self.encode(messages), count):
                answer += (piece := stream.step(self.tokenizer, token) or "")
                print(piece, end="", flush=True)
            print(flush=True)
            messages.append({"role": "assistant", "content": answer})

    def examples(self, path: Path, length: int) -> list[tuple[list[int], list[int]]]:
        """Inputs and labels for each line of a file: the last of `{"messages": [...]}`, or plain text."""
        examples = []
        for number, line in enumerate(path.read_text(encoding="utf-8-sig").split("\n"), 1):
            if not line.strip():
                continue
            try:
                if path.suffix == ".jsonl":
                    messages = json.loads(line)["messages"]
                    tokens, given = self.encode(messages)[:length], len(self.encode(messages[:-1]))
                else:
                    tokens, given = self.tokenizer.encode(line).ids[:length], 1
            except (ValueError, LookupError, TypeError) as error:
                raise ValueError(f"{path}:{number}: expected a question and an answer ({error!r})") from None
            if len(tokens) > given:
                examples.append((tokens[:-1], [IGNORED] * (given - 1) + tokens[given:]))
        if not examples:
            raise ValueError(f"{path} has nothing to learn within the first {length} tokens of a line")
        return examples


def padded(
    examples: Sequence[tuple[list[int], list[int]]],
) -> tuple[Index2D[Batch, Seq], Index2D[Batch, Seq]]:
    """A batch as long as its longest example. Padding comes last, where no real token can see it."""
    length = max(len(tokens) for tokens, _ in examples)
    return (
        Index2D[Batch, Seq]([tokens + [0] * (length - len(tokens)) for tokens, _ in examples]),
        Index2D[Batch, Seq]([labels + [IGNORED] * (length - len(labels)) for _, labels in examples]),
    )


def fine_tune(
    model: Llama, examples: Sequence[tuple[list[int], list[int]]], steps: int, batch_size: int, lr: float
) -> list[float]:
    """Train what is not frozen, and return the loss at each step."""
    loader = DataLoader(list(examples), batch_size, shuffle=True, collate_fn=padded)
    optimizer = optim.AdamW(model, lr=lr, weight_decay=0.0)
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=steps, warmup=steps // 10)

    @st.compile
    def step(tokens: Index2D[Batch, Seq], labels: Index2D[Batch, Seq]) -> Tensor0D:
        loss = nn.cross_entropy(model(tokens.trace()), labels, ignore_index=IGNORED)
        grads = loss.backward(wrt=model)
        optim.clip_grad_norm_(grads, model, max_norm=1.0)
        optimizer.step(grads)
        schedule.step()
        return loss.detach()

    losses = []
    batches = itertools.islice(itertools.chain.from_iterable(itertools.repeat(loader)), steps)
    for tokens, labels in (bar := tqdm(batches, total=steps, unit="step")):
        losses.append(step(tokens, labels).item())
        bar.set_postfix(loss=f"{losses[-1]:.3f}", refresh=False)
    return losses


def export(model: Llama, path: Path, cached: bool = False) -> None:
    """Write an ONNX file from `tokens` to their logits, for any batch and length.

    If `cached`, it also takes each layer's earlier `keys` and `values`, which start empty. It then gives the
    last token's logits, and the longer keys and values.
    """
    config, tokens = model.config, st.zeros(Batch(2), Seq(3), dtype="int64")

    def step(
        tokens: Index2D[Batch, Seq],
        keys: list[Tensor4D[Batch, int, Past, int]],
        values: list[Tensor4D[Batch, int, Past, int]],
    ) -> tuple[Tensor2D[Batch, int], list[st.Tensor], list[st.Tensor]]:
        caches = [GrowingCache(k, v) for k, v in zip(keys, values)]
        features = model.features(tokens, st.arange(tokens.shape[1]) + keys[0].shape[2], caches)
        logits = model.lm_head(features[:, -1]).to("float32")
        return logits, [cache.keys for cache in caches], [cache.values for cache in caches]

    if cached:
        shape = Batch(2), config.kv_heads, Past(5), config.head_width
        keys, values = ([st.zeros(shape) for _ in model.layers] for _ in range(2))
        st.export(step, (tokens, keys, values), path)
    else:
        st.export(model, tokens, path)


def run(args: argparse.Namespace) -> None:
    """Load, fine-tune, export and chat, as the command line asks."""
    folder = locate(args.model)
    chat, model = Chat(folder), load_model(folder, args.dtype)
    st.seed(args.seed)
    if args.adapters:
        load_adapters(model, args.adapters)
    if args.train:
        examples = chat.examples(args.train, min(args.length, model.config.context))
        if not args.adapters:
            model.adapt(args.rank)
        fine_tune(model, examples, args.steps, args.batch_size, args.lr)
    if args.save:
        save_adapters(model, args.save)
    if args.export:
        export(model, args.export, args.with_cache)
    if args.prompt or not (args.save or args.export):
        prompts = args.prompt or (line.rstrip("\n") for line in sys.stdin)
        chat.converse(Generator(model, args.temperature, args.seed), prompts, args.tokens)


def main() -> None:
    """Read the command line and run it."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name on the hub, or a folder")
    add("--dtype", default="bfloat16", choices=["bfloat16", "float16", "float32"])
    add("--prompt", action="append", help="a turn of the conversation; may be repeated")
    add("--tokens", type=int, default=200, help="the most tokens in an answer")
    add("--temperature", type=float, default=0.0, help="0 takes the likeliest token")
    add("--train", type=Path, metavar="FILE", help='lines of text, or a .jsonl of {"messages": [...]}')
    add("--steps", type=int, default=50)
    add("--batch-size", type=int, default=4)
    add("--length", type=int, default=256, help="longer training examples are cut to this many tokens")
    add("--rank", type=int, default=8, help="of the adapters")
    add("--lr", type=float, default=1e-3)
    add("--seed", type=int, default=0)
    add("--save", type=Path, metavar="FILE", help="write the adapters to this .safetensors file")
    add("--adapters", type=Path, metavar="FILE", help="start from saved adapters")
    add("--export", type=Path, metavar="FILE", help="write the model to this .onnx file")
    add("--with-cache", action="store_true", help="export with keys and values as inputs and outputs")
    args = parser.parse_args()
    if min(args.tokens, args.temperature) < 0 or min(args.steps, args.rank, args.length) < 1:
        parser.error("--tokens and --temperature cannot be negative, nor --steps, --rank or --length zero")
    if args.save and not (args.train or args.adapters):
        parser.error("--save writes adapters, so it needs --train")
    try:
        run(args)
    except (OSError, ValueError, TemplateError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
