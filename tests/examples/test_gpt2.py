"""The GPT-2 example on a tiny checkpoint. Published weights are tried in tests/pretrained."""

import dataclasses
import json

import pytest
import tokenizers

import shapetape as st
from examples import gpt2
from shapetape.data import Batch

CONFIG = {"vocab_size": 257, "n_embd": 24, "n_head": 3, "n_layer": 2, "n_positions": 24, "eos_token_id": 256}


@pytest.fixture
def folder(tmp_path):
    """A model with small random weights, whose tokens are bytes."""
    alphabet = [*sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), "<|endoftext|>"]
    (tmp_path / "vocab.json").write_text(json.dumps({token: id for id, token in enumerate(alphabet)}))
    (tmp_path / "merges.txt").write_text("#version: 0.2\n")
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    st.seed(0)
    model = gpt2.GPT2(gpt2.Config.read(tmp_path / "config.json"))
    for table in (model.wte, model.wpe):
        table.weight.mul_(0.05)
    gpt2.save_model(model, tmp_path, tmp_path)
    return tmp_path


def run(monkeypatch, capsys, *arguments):
    monkeypatch.setattr("sys.argv", ["gpt2.py", *map(str, arguments)])
    gpt2.main()
    return capsys.readouterr().out


def test_the_cache_gives_what_reading_the_whole_text_gives(folder):
    # Untied, or a random model would only repeat its last token.
    config = dataclasses.replace(gpt2.Config.read(folder / "config.json"), tied=False, end_token=None)
    model, tokens = gpt2.GPT2(config), [5, 80, 3]
    for block in model.h:
        block.attn.c_attn.weight.mul_(5)
    cached = list(gpt2.generate(model, tokens, 22))
    for _ in range(22):
        tokens.append(int(model(st.Index2D[Batch, gpt2.Seq]([tokens]))[0, -1].argmax()))
    assert cached == tokens[3:] and len(set(cached)) > 10


def test_fine_tuning_learns_a_text_and_the_saved_model_remembers_it(folder, monkeypatch, capsys):
    (folder / "text.txt").write_text("één twee. " * 20, encoding="utf-8-sig")
    prompt = ["--prompt", "één", "--tokens", 11]
    training = ["--train", folder / "text.txt", "--steps", 150, "--lr", 0.01, "--save", folder / "tuned"]
    assert run(monkeypatch, capsys, "--model", folder, *training, *prompt) == "één twee. éé\n"
    assert run(monkeypatch, capsys, "--model", folder / "tuned", *prompt) == "één twee. éé\n"
    assert run(monkeypatch, capsys, "--model", folder, "--prompt", "a", "--tokens", 0) == "a\n"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({}, "exceed the context of 24"),
        ({"n_layer": 3}, "h.2.ln_1.weight"),
        ({"n_head": 5}, "24 does not split into 5 heads"),
        ({"model_type": "llama"}, "a llama model"),
    ],
)
def test_what_does_not_fit_is_named(change, message, folder, monkeypatch, capsys):
    (folder / "config.json").write_text(json.dumps(CONFIG | change))
    with pytest.raises(SystemExit, match=message):
        run(monkeypatch, capsys, "--model", folder, "--prompt", "ab", "--tokens", 24)
