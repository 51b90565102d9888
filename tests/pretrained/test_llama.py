"""The Llama example against the `transformers` package."""

import importlib

import numpy as np
import pytest

import shapetape as st
from shapetape.data import Batch

pytestmark = pytest.mark.pretrained

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = ["Why is the sky blue?", "And at sunset, in Zürich?"]


@pytest.fixture
def packages():
    return [importlib.import_module(name) for name in ("examples.llama", "transformers", "torch")]


def test_smollm2_chats_in_the_same_tokens(packages, monkeypatch, capsys):
    llama, transformers, torch = packages
    folder, messages = llama.locate(NAME), []
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    reference = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    for question in QUESTIONS:
        messages.append({"role": "user", "content": question})
        given = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        prompt = given["input_ids"][0].tolist()
        assert llama.Chat(folder).encode(messages) == prompt
        answer = reference.generate(**given, max_new_tokens=40, do_sample=False)[0, len(prompt) :]
        messages.append({"role": "assistant", "content": tokenizer.decode(answer, skip_special_tokens=True)})
    prompts = [f"--prompt={question}" for question in QUESTIONS]
    monkeypatch.setattr("sys.argv", ["llama.py", "--dtype=float32", "--tokens=40", *prompts])
    llama.main()
    assert capsys.readouterr().out == "".join(x["content"] + "\n" for x in messages[1::2])

    # In bfloat16 we stray from float32 no further than the reference does, give or take the luck of rounding.
    with torch.no_grad():
        exact = reference(**given).logits.numpy()
        half = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)
        theirs = half(**given).logits.float().numpy()
    ours = llama.load_model(folder)(st.Index2D[Batch, llama.Seq]([prompt])).numpy()
    assert np.abs(ours - exact).mean() < 1.5 * np.abs(theirs - exact).mean()


LLAMA3 = {
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}


@pytest.mark.parametrize(
    ("family", "options"),
    [
        (
            "llama",
            {"rope_parameters": {"rope_type": "llama3", "rope_theta": 500.0, **LLAMA3}, "head_dim": 16},
        ),
        ("llama", {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}),
        ("mistral", {"rope_parameters": {"rope_type": "linear", "rope_theta": 1e4, "factor": 3.0}}),
        ("qwen2", {"rms_norm_eps": 0.1}),
    ],
)
def test_other_members_of_the_family_in_bfloat16_shards(family, options, packages, tmp_path):
    llama, transformers, torch = packages
    torch.manual_seed(0)
    sizes = {"vocab_size": 99, "hidden_size": 36, "intermediate_size": 50, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 6, "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(family, **sizes, **heads, **options, eos_token_id=None)
    reference = transformers.AutoModelForCausalLM.from_config(config)
    for weight in reference.parameters():
        torch.nn.init.normal_(weight, std=0.4)
    reference.bfloat16().save_pretrained(tmp_path, max_shard_size="20KB")
    reference = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
    tokens = reference.generate(torch.tensor([[4, 9, 3]]), max_new_tokens=30, do_sample=False)
    model = llama.load_model(tmp_path, "float32")
    assert list(llama.Generator(model)([4, 9, 3], 30)) == tokens[0, 3:].tolist()
    expected = reference(tokens).logits.detach().numpy()
    np.testing.assert_allclose(model(st.Index2D[Batch, llama.Seq](tokens)).numpy(), expected, atol=1e-4)
