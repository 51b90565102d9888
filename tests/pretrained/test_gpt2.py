"""The GPT-2 example against the `transformers` package."""

import importlib

import numpy as np
import pytest

import shapetape as st
from shapetape.data import Batch

pytestmark = pytest.mark.pretrained

NAME = "distilbert/distilgpt2"
PROMPT = "Alan Turing theorized that computers would one day become"


@pytest.fixture
def packages():
    return [importlib.import_module(name) for name in ("examples.gpt2", "transformers", "torch")]


def compare(packages, folder, tokens):
    """Check the logits, and return the reference's greedy continuation."""
    gpt2, transformers, torch = packages
    reference = transformers.GPT2LMHeadModel.from_pretrained(folder, dtype=torch.float32).eval()
    model, given = gpt2.load_model(folder), torch.tensor([tokens])
    with torch.no_grad():
        expected = reference(given).logits.numpy()
    for forward in (model, st.compile(model)):
        np.testing.assert_allclose(
            forward(st.Index2D[Batch, gpt2.Seq]([tokens])).numpy(), expected, rtol=0, atol=1e-3
        )
    return reference.generate(given, max_new_tokens=30, do_sample=False)[0].tolist()


def test_distilgpt2_gives_the_same_logits_and_text(packages, monkeypatch, capsys):
    gpt2, transformers, _ = packages
    folder = gpt2.locate(NAME)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    expected = tokenizer.decode(compare(packages, folder, tokenizer.encode(PROMPT)))
    monkeypatch.setattr("sys.argv", ["gpt2.py", "--model", NAME, "--prompt", PROMPT, "--tokens", "30"])
    gpt2.main()
    assert capsys.readouterr().out == expected + "\n"


@pytest.mark.parametrize(
    "options",
    [
        {
            "tie_word_embeddings": False,
            "n_inner": 17,
            "activation_function": "relu",
            "scale_attn_weights": False,
        },
        {"scale_attn_by_inverse_layer_idx": True, "layer_norm_epsilon": 0.1, "activation_function": "gelu"},
    ],
)
def test_other_members_of_the_family_in_half_precision_shards(options, packages, tmp_path):
    gpt2, transformers, torch = packages
    torch.manual_seed(0)
    sizes = {"vocab_size": 99, "n_embd": 30, "n_head": 5, "n_layer": 3, "n_positions": 40}
    config = transformers.GPT2Config(
        **sizes, **options, initializer_range=0.3, bos_token_id=0, eos_token_id=None
    )
    transformers.GPT2LMHeadModel(config).half().save_pretrained(tmp_path, max_shard_size="30KB")
    expected, model = compare(packages, tmp_path, [4, 9, 2]), gpt2.load_model(tmp_path)
    assert list(gpt2.generate(model, [4, 9, 2], 30)) == expected[3:]
    gpt2.save_model(model, tmp_path, tmp_path / "saved")
    assert compare(packages, tmp_path / "saved", [4, 9, 2]) == expected
