"""Generation with examples/llama.py, beside transformers and ONNX Runtime: `python -m benchmarks.llama`.

It downloads the model, and needs `pip install transformers`. Each contender has a fresh process, and imports
only its own packages there, so that the peak of memory is its own.
"""

import argparse
import dataclasses
import importlib
import itertools
import multiprocessing
import operator
import re
import resource
import statistics
import sys
import tempfile
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial, wraps
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

QUESTION = "Write a long story about a dragon."

T = TypeVar("T")
# From a prompt and a count to that many greedy tokens.
Generate = Callable[[list[int], int], list[int]]


class Setting(NamedTuple):
    """What every contender is given."""

    folder: Path
    exported: Path
    threads: int


class Result(NamedTuple):
    """Seconds until the first token and until the last, the process's peak in bytes, and the tokens."""

    first: float
    whole: float
    peak: int
    tokens: list[int]

    @property
    def each(self) -> float:
        """The seconds for each token after the first."""
        return (self.whole - self.first) / (len(self.tokens) - 1)


def with_shapetape(dtype: str, setting: Setting) -> Generate:
    """The example as it chats, except that it never stops early, and reads each prompt afresh."""
    from examples import llama

    chat, model = llama.Chat(setting.folder), llama.load_model(setting.folder, dtype)
    model.config = dataclasses.replace(model.config, end_tokens=())
    generator = llama.Generator(model)

    def generate(prompt: list[int], count: int) -> list[int]:
        generator.seen.clear()
        tokens = list(generator(prompt, count))
        chat.tokenizer.decode(tokens)
        return tokens

    return generate


def with_transformers(dtype: str, compiled: bool, setting: Setting) -> Generate:
    """`generate` with its defaults, or with a static cache and `torch.compile` for all but the prompt."""
    torch, transformers = map(importlib.import_module, ("torch", "transformers"))
    torch.set_num_threads(setting.threads)
    model = transformers.AutoModelForCausalLM.from_pretrained(setting.folder, dtype=getattr(torch, dtype))
    model.generation_config.eos_token_id = None
    if compiled:
        model.generation_config.cache_implementation = "static"
        eager, step = model.forward, torch.compile(model.forward, fullgraph=True, dynamic=False)
        model.forward = wraps(eager)(
            lambda **inputs: (step if inputs["input_ids"].shape[1] == 1 else eager)(**inputs)
        )

    def generate(prompt: list[int], count: int) -> list[int]:
        with torch.inference_mode():
            tokens = model.generate(torch.tensor([prompt]), max_new_tokens=count, do_sample=False)
        return list(tokens[0, len(prompt) :].tolist())

    return generate


def with_onnxruntime(setting: Setting) -> Generate:
    """The example's exported file, which passes its keys and values from each call to the next."""
    onnxruntime = importlib.import_module("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = setting.threads
    session = onnxruntime.InferenceSession(setting.exported, options)
    _, *caches = session.get_inputs()
    names = [x.name for x in caches]

    def generate(prompt: list[int], count: int) -> list[int]:
        past = [np.zeros((1, x.shape[1], 0, x.shape[3]), np.float32) for x in caches]
        tokens: list[int] = []
        for _ in range(count):
            inputs = {"tokens": np.array([tokens[-1:] or prompt]), **dict(zip(names, past))}
            logits, *past = session.run(None, inputs)
            tokens.append(int(logits.argmax()))
        return tokens

    return generate


OURS, REFERENCE = "shapetape, bfloat16", "transformers, float32"
CONTENDERS: dict[str, Callable[[Setting], Generate]] = {
    OURS: partial(with_shapetape, "bfloat16"),
    "shapetape, float32": partial(with_shapetape, "float32"),
    "transformers, bfloat16": partial(with_transformers, "bfloat16", False),
    REFERENCE: partial(with_transformers, "float32", False),
    "transformers, bfloat16, torch.compile": partial(with_transformers, "bfloat16", True),
    "transformers, float32, torch.compile": partial(with_transformers, "float32", True),
    "ONNX Runtime, float32": with_onnxruntime,
}


def prepare(name: str, exported: Path, export: bool) -> tuple[Setting, list[int], int]:
    """Download and export the model. Returns the setting, the prompt, and the bytes of bfloat16 weights."""
    import shapetape as st
    from examples import llama

    setting = Setting(llama.locate(name), exported, st.get_num_threads())
    model = llama.load_model(setting.folder, "float32" if export else "bfloat16")
    if export:
        llama.export(model, setting.exported, cached=True)
    # Of an embedding that the head does not share, a token reads one row.
    unread = 0 if model.config.tied else model.embed_tokens.weight.numel()
    prompt = llama.Chat(setting.folder).encode([{"role": "user", "content": QUESTION}])
    return setting, prompt, 2 * (sum(x.numel() for x in model.parameters()) - unread)


def bandwidth(size: int, threads: int) -> float:
    """The most bytes in a second that PyTorch or shapetape reads of an array of this size."""
    import shapetape as st

    torch = importlib.import_module("torch")
    torch.set_num_threads(threads)
    theirs, ours = torch.ones(size // 4096, 1024), st.ones(size // 4096, 1024)
    reads: list[Callable[[], Any]] = [
        partial(st.compile(lambda x: x.sum()), ours),
        partial(st.compile(lambda x: x @ x[0]), ours),
        theirs.sum,
        partial(torch.mv, theirs, theirs[0]),
    ]
    return size / min(min(timeit.repeat(read, number=1, repeat=20)) for read in reads)


def measure(name: str, setting: Setting, prompt: list[int], count: int, rounds: int) -> Result:
    """The medians of some rounds, after one in which it may compile."""
    generate = CONTENDERS[name](setting)
    tokens = generate(prompt, count)
    if len(tokens) != count:
        raise RuntimeError(f"{name} gave {len(tokens)} tokens, not {count}")
    first, whole = (
        statistics.median(timeit.repeat(partial(generate, prompt, n), number=1, repeat=rounds))
        for n in (1, count)
    )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Result(first, whole, peak, tokens)


def alone(function: Callable[..., T], *arguments: Any) -> T:
    """Call a function in a new process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(function, *arguments).result()


def main() -> None:
    """Print a row for each contender, and our share of the memory's bandwidth."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="", help="a regular expression for the other contenders' names")
    parser.add_argument("--onnx", type=Path, help="keep the exported file here, for the next run")
    options = parser.parse_args()
    names = [name for name in CONTENDERS if name == OURS or re.search(options.only, name)]
    with tempfile.TemporaryDirectory() as scratch:
        exported = options.onnx or Path(scratch, "model.onnx")
        export = with_onnxruntime in map(CONTENDERS.get, names) and not exported.exists()
        setting, prompt, size = alone(prepare, options.model, exported, export)
        results = {x: alone(measure, x, setting, prompt, options.tokens, options.rounds) for x in names}
    ours, expected = results[OURS], results.get(REFERENCE, results[OURS]).tokens
    print(f"A prompt of {len(prompt)} tokens and {options.tokens} more, on {setting.threads} threads.\n")
    print("| | First token, ms | Each later one, ms | All, ms | All / ours | Peak, MB | Same tokens |")
    print("|---|---|---|---|---|---|---|")
    for name, x in results.items():
        same = len(list(itertools.takewhile(bool, map(operator.eq, x.tokens, expected))))
        times = f"{x.first * 1e3:.0f} | {x.each * 1e3:.1f} | {x.whole * 1e3:.0f}"
        print(f"| {name} | {times} | {x.whole / ours.whole:.2f}× | {x.peak / 1e6:.0f} | {same} |")
    rate, best = size / ours.each, alone(bandwidth, size, setting.threads)
    print(f"\nEach token reads {size / 1e6:.0f} MB of weights, at {rate / 1e9:.1f} GB/s.", end=" ")
    print(f"That is {rate / best:.0%} of the {best / 1e9:.1f} GB/s of the fastest plain read.")


if __name__ == "__main__":
    main()
