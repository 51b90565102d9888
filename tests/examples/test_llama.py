"""The Llama example on a tiny checkpoint. Published weights are tried in tests/pretrained."""

import io
import json

import numpy as np
import onnx
import onnxruntime
import pytest
import tokenizers

import shapetape as st
from examples import llama
from shapetape.data import Batch

CONFIG = {
    "model_type": "llama",
    "vocab_size": 257,
    "hidden_size": 24,
    "intermediate_size": 40,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 40,
    "rope_theta": 100,
    "eos_token_id": 256,
}
TEMPLATE = "{% for x in messages %}{{ x.content }}{{ '>' if x.role == 'user' else eos_token }}{% endfor %}"


@pytest.fixture
def folder(tmp_path):
    """Random bfloat16 weights in two shards, for tokens that are bytes."""
    alphabet = [*sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), "<end>"]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({x: id for id, x in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(["<end>"])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    settings = {"chat_template": TEMPLATE, "eos_token": {"content": "<end>"}}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    st.seed(0)
    model = llama.Llama(llama.Config.read(tmp_path / "config.json"))
    for name in ("q_proj", "k_proj", "o_proj"):  # Or attention would hardly matter.
        getattr(model.layers[0].self_attn, name).base.weight.mul_(4)
    weights = {
        name if name.startswith("lm_head") else f"model.{name}".replace(".base", ""): x.to("bfloat16")
        for name, x in model.state_dict().items()
    }
    homes = {name: f"model-{number % 2}.safetensors" for number, name in enumerate(weights)}
    for shard in set(homes.values()):
        st.save({name: x for name, x in weights.items() if homes[name] == shard}, tmp_path / shard)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    return tmp_path


def run(monkeypatch, capsys, *arguments):
    monkeypatch.setattr("sys.argv", ["llama.py", *map(str, arguments)])
    llama.main()
    return capsys.readouterr().out


def logits(model, tokens):
    return model(st.Index2D[Batch, llama.Seq](tokens)).numpy()


def test_the_cache_grows_and_rewinds_and_gives_what_the_whole_text_gives(folder, monkeypatch):
    monkeypatch.setattr(llama, "CHUNK", 16)
    model = llama.load_model(folder, "float32")
    generate = llama.Generator(model)
    for prompt, count in (([5, 80, 3], 8), ([5, 80, *range(19)], 19)):
        answer = list(generate(prompt, 8 if count == 8 else 100))
        assert len(answer) == count and len(set(answer)) > count // 2
        assert answer == logits(model, [prompt + answer])[0, len(prompt) - 1 : -1].argmax(-1).tolist()
    assert list(llama.Generator(model, temperature=5.0)(prompt, 1)) != answer[:1]


def test_adapters_learn_answers_of_several_lengths_and_are_saved(folder, monkeypatch, capsys):
    chats = [("één", "twee"), ("a", "ñu")]
    roles = ("user", "assistant")
    lines = [{"messages": [{"role": r, "content": text} for r, text in zip(roles, x)]} for x in chats]
    (folder / "chats.jsonl").write_text("\n".join(map(json.dumps, lines)) + "\n", encoding="utf-8-sig")
    training = ["--train", folder / "chats.jsonl", "--steps", 200, "--lr", 0.02, "--batch-size", 1]
    adapters = folder / "adapters.safetensors"
    assert run(monkeypatch, capsys, "--model", folder, *training, "--save", adapters) == ""
    assert all("lora" in name for name in st.load(adapters))
    for question, answer in chats:
        monkeypatch.setattr("sys.stdin", io.StringIO(question + "\n"))
        assert run(monkeypatch, capsys, "--model", folder, "--adapters", adapters) == answer + "\n"
    tokens, labels = llama.padded(llama.Chat(folder).examples(folder / "chats.jsonl", 40))
    assert tokens.shape == (2, 10) and (labels != llama.IGNORED).sum(-1).tolist() == [5, 4]


def exported(folder, monkeypatch, capsys, *options):
    run(monkeypatch, capsys, "--model", folder, "--export", path := folder / "model.onnx", *options)
    onnx.checker.check_model(path, full_check=True)
    return onnxruntime.InferenceSession(path)


def test_the_export_serves_any_batch_and_length(folder, monkeypatch, capsys):
    session, model = exported(folder, monkeypatch, capsys), llama.load_model(folder, "float32")
    for shape in ((1, 1), (3, 17)):
        tokens = np.random.default_rng(0).integers(257, size=shape)
        np.testing.assert_allclose(session.run(None, {"tokens": tokens})[0], logits(model, tokens), atol=1e-4)


def test_the_export_with_a_cache_continues_from_any_past(folder, monkeypatch, capsys):
    session = exported(folder, monkeypatch, capsys, "--with-cache")
    tokens, past = np.random.default_rng(0).integers(257, size=(3, 12)), [np.zeros((3, 2, 0, 8), "f4")] * 2
    expected = logits(llama.load_model(folder, "float32"), tokens)
    for start, stop in ((0, 7), (7, 8), (8, 12)):
        inputs = {"tokens": tokens[:, start:stop], "keys_0": past[0], "values_0": past[1]}
        last, *past = session.run(None, inputs)
        np.testing.assert_allclose(last, expected[:, stop - 1], atol=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"max_position_embeddings": 3}, "from 1 to 2 tokens, not 3"),
        ({"model_type": "mistral", "sliding_window": 2}, "from 1 to 1 tokens, not 3"),
        ({"num_hidden_layers": 2}, "layers.1.input_layernorm.weight"),
        ({"model_type": "gpt2"}, "model_type is 'gpt2'"),
        ({"rope_scaling": {"rope_type": "yarn"}}, "rope_type is 'yarn'"),
        ({"rope_scaling": {"type": "linear"}}, "lacks the setting 'factor'"),
    ],
)
def test_what_does_not_fit_is_named(change, message, folder, monkeypatch, capsys):
    (folder / "config.json").write_text(json.dumps(CONFIG | change))
    with pytest.raises(SystemExit, match=message):
        run(monkeypatch, capsys, "--model", folder, "--prompt", "ab")
