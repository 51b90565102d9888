"""`shapetape dry-run` on scripts as people write them. It runs in this process, where no tensor is real."""

import textwrap

import pytest

from shapetape._command import main

HEADER = """\
import itertools, json, os, pickle, shutil, sys, threading, numpy as np, shapetape as st
from shapetape import nn, optim; from shapetape.data import DataLoader; from tqdm import tqdm
model = nn.Linear(4, 3); optimizer = optim.Adam(model); rng = np.random.default_rng(0)
def train(x=st.ones(8, 4)):
    loss = model(x.trace()).sum(); optimizer.step(loss.backward(wrt=model)); return loss.item()
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Gives the status and the output. If a line ends in `# error`, checks that the error is there."""
    monkeypatch.chdir(tmp_path)

    def run_script(text, *arguments, command=("dry-run",)):
        source = HEADER + textwrap.dedent(text)
        (tmp_path / "train.py").write_text(source, encoding="utf-8")
        status, output = main([*command, "train.py", *arguments]), capsys.readouterr().out
        for number, line in enumerate(source.splitlines(), 1):
            assert not line.endswith("# error") or (
                status == 1 and f"train.py:{number}: error: " in output
            ), output
        return status, output

    return run_script


def passes(result):
    status, output = result
    assert status == 0 and "No errors in this dry run" in output and "not checked" not in output, output
    return output


def test_the_error_is_at_the_innermost_line_of_the_users_own(run, tmp_path):
    (tmp_path / "layers.py").write_text(
        "def twice(layer, x):\n    return layer(layer(x))\n", encoding="utf-8"
    )
    script = """
        import layers
        try:
            layers.twice(model, st.ones(int(sys.argv[2])))
        except ValueError as error:
            sys.exit(str(error))
    """
    status, output = run(script, "--width", "4")
    error, caller = output.splitlines()
    assert status == 1 and error.startswith("layers.py:2: error: linear: input features differ (3 vs 4)")
    assert caller == "train.py:9: note: called from here" and not (tmp_path / "__pycache__").exists()
    assert run(script, "-w", "4", command=("dry-run", "--format", "github"))[1].startswith(
        "::error file=layers.py"
    )


@pytest.mark.parametrize(
    "line",
    ["{}['lr']", "undefined", "def (", "assert model.weight.shape == (4, 3)", "sys.exit(3)", "[1, 2][5]"],
)
def test_pythons_own_errors_count_after_placeholders_too(run, line):
    assert run(f"train()\n{line}  # error")[0] == 1


def test_a_folder_that_is_missing_at_the_first_save_is_an_error(run):
    run("for _ in range(3):\n    if train() < 9: model.save('absent/best.safetensors')  # error")


def test_what_may_come_of_a_placeholder_is_no_error(run):
    status, output = run("""
        losses = [train() for _ in range(3)]
        assert np.mean(losses[-1:]) < np.mean(losses[:1])
        scores = model(st.ones(8, 4)).numpy()
        scores[scores > 0.9].max()
    """)
    assert status == 0 and "train.py:8: note: this assertion" in output
    assert "train.py:10: warning: the dry run ends here" in output and "the part that ran" in output


def test_it_says_why_it_cannot_start_or_has_checked_nothing(run, tmp_path, capsys):
    assert main(["dry-run", "absent.py"]) == 2 and "absent.py is not there" in capsys.readouterr().err
    (tmp_path / "empty.py").write_text("raise SystemExit", encoding="utf-8")
    assert main(["dry-run", "empty.py"]) == 0 and "nothing was checked" in capsys.readouterr().out


@pytest.mark.parametrize(
    "condition",
    [
        "(step + 1) % 5000 == 0",
        "step % 700 == 333",
        "step == 77_777",
        "5000 < step < 5010",
        "step == 10**6 - 1",
        "step > 20_000 and step % 999 == 0",
        "step % 100 == 0 and step > 30_000",
        "is_due(step)",
        "seen >= 9000",
        "step in (4321, 50_000)",
        "0.5 < step / 10**6 < 0.6",
    ],
)
def test_a_long_loop_reaches_its_rare_branch(run, condition):
    run(f"""
        def is_due(step): return step > 0 and step % 1234 == 0
        seen = 0
        for step in range(10**6):
            train()
            seen += 8
            if {condition}:
                model(st.ones(5))  # error
    """)


@pytest.mark.parametrize(
    "loop",
    [
        "for _ in tqdm(range(10**5), disable=True):",
        "while step < 1e5:",
        "for _ in itertools.count():",
        "while True:",
    ],
)
def test_counters_and_lists_catch_up_with_a_shortened_loop(run, loop):
    output = passes(
        run(f"""
        step, history, ran = 0, {{"loss": [], "lr": []}}, set()
        {loop}
            for key, value in (("loss", train()), ("lr", optimizer.lr)):
                history[key].append(value)
            step = step + 1
            ran.add(step)
            if step == 10**5:
                break
        print(step, len(history["loss"]), len(history["lr"]), len(ran) < 200)
    """)
    )
    assert "100000 100000 100000 True" in output and "train.py:8: note: skipped the rounds" in output


def test_a_window_keeps_its_length_and_a_models_own_loops_run_whole(run):
    passes(
        run("""
        window, layers = [], [nn.Linear(4, 4) for _ in range(100)]
        for step in range(10**5):
            train()
            window.append(st.ones(4))
            if (step + 1) % 5 == 0:
                st.stack(window) + st.ones(5, 4)
                window = []
        x = st.ones(4).trace()
        for depth in range(len(layers)):
            x = layers[depth](x)
        optim.SGD(layers, lr=0.1).step(x.sum().backward())
    """)
    )


@pytest.mark.parametrize(
    ("fill", "count"),
    [("if step % 10 == 0: kept.append(x)", 1000), ("kept.insert(0, x)", 10**4), ("kept = [x] + kept", 10**4)],
)
def test_a_list_that_cannot_catch_up_has_an_unknown_length(run, fill, count):
    run(f"""
        kept, x = [], st.ones(4)
        for step in range(10**4):
            train()
            {fill}
        st.stack(kept, axis=1) + st.ones(4, {count}), st.concat(kept) + st.ones(4 * {count})
        st.stack(kept) + st.ones({count}, 5)  # error
    """)


@pytest.mark.parametrize(
    "lines",
    [
        "seen = {}\nfor step in range(10**4): seen[f'step {step}'] = train()\nseen['step 5000']",
        "import xmlrpc.client; xmlrpc.client.dumps((train(),))",
        "import safetensors; model.save('a.safetensors'); safetensors.safe_open('a.safetensors', 'numpy')",
        "for _ in range(2):\n if np.float64(train()) > 0.9: best = model\nbest.eval()",
        "for _ in range(2):\n if np.float64(train()) > 0.9: model.weight.save('a.npy')\nst.load('a.npy')",
        "model.weight.save('a.npy'); np.load('a.npy')",
    ],
)
def test_what_the_dry_run_itself_brings_about_is_a_warning(run, lines):
    status, output = run(lines)
    assert status == 0 and "warning: the dry run ends here" in output


def test_numpy_can_work_on_placeholders_and_labels_keep_their_values(run):
    run("""
        scores, labels = model(st.ones(8, 4)).numpy(), st.tensor(np.arange(10**5) % 7)
        np.linalg.inv(scores.T @ scores)
        st.tensor(np.bincount(model(st.ones(8, 4)).argmax(-1).numpy())) + st.ones(3)
        st.tensor(np.bincount(labels.numpy())) + st.ones(3)  # error
    """)


def test_a_process_that_the_script_starts_saves_nothing(run, tmp_path):
    command = "import shapetape as st; st.ones(1).save('a.npy')"
    passes(run(f"import subprocess; assert subprocess.run([sys.executable, '-c', {command!r}]).returncode"))
    assert not (tmp_path / "a.npy").exists()


def test_a_branch_is_visited_for_as_long_as_it_brings_new_shapes(run):
    run("""
        positions, length = nn.Embedding(64, 4), 4
        for step in range(1, 10**5):
            if step % 2000 == 0:
                length *= 2
            train(positions(st.arange(length)).detach())  # error
    """)


def test_training_in_a_comprehension_a_generator_or_behind_a_thread_ends(run, monkeypatch):
    monkeypatch.setattr("shapetape._dry_run.probes._SECONDS_TO_PASS", 0.1)
    monkeypatch.setattr("shapetape._dry_run.script._SECONDS_TO_JOIN", 0.1)
    output = passes(
        run("""
        import queue
        def steps():
            for step in range(10**9):
                train()
                yield step
        for step in steps():
            pass
        batches = queue.Queue(2)
        feeder = threading.Thread(target=lambda: any(map(batches.put, itertools.repeat(st.ones(8, 4)))))
        feeder.start()
        while (x := batches.get()) is not None:
            train(x)
        feeder.join()
        print(len([train() for _ in range(10**5)]))
    """)
    )
    assert "100000" in output


def test_training_until_a_placeholder_says_stop_still_evaluates_and_ends_in_its_own_way(run):
    output = passes(
        run("""
        step = 0
        while True:
            step += 1
            if train() < 0.01:
                result = "converged"
                break
            if step % 500 == 0:
                print("evaluated")
        for _ in range(50):
            if train() < 0.01:
                break
        else:
            raise RuntimeError("it did not converge")
        print(result)
    """)
    )
    assert "evaluated" in output and "converged" in output


def test_a_loader_reads_two_batches_and_its_results_have_the_whole_length(run):
    output = passes(
        run("""
        read, labels = set(), rng.integers(0, 3, 1003)
        class Samples:
            def __len__(self): return 1003
            def __getitem__(self, n): read.add(n); return np.ones(4, "float32"), labels[n]
        loader, guesses, total = DataLoader(Samples(), 10), [], 0
        for number, (x, y) in enumerate(tqdm(loader, disable=True)):
            guesses.append(model(x).argmax(-1).numpy())
            total += len(y)
        (np.concatenate(guesses) == labels).mean()
        (np.concatenate([model(x).numpy() for x, _ in loader])[:, 0] - labels).mean()
        print(number, total, len(read))
        batches = iter(loader)
        for _ in range(len(loader)):
            next(batches)
    """)
    )
    assert "100 1003 13" in output


def test_a_tensor_or_an_array_that_grows_over_a_loader_has_the_whole_length(run):
    passes(
        run("""
        bank, scores = st.zeros(0, 3), None
        for epoch in range(2):
            for x in DataLoader(np.ones((43, 4)), 8):
                bank = st.concat([bank, model(x).detach()])
                scores = model(x).numpy() if scores is None else np.append(scores, model(x).numpy(), axis=0)
        bank + st.ones(86, 3), scores + np.ones((86, 3)), bank.numpy() + scores
    """)
    )


def test_the_last_batch_and_a_rare_branch_among_epochs_are_checked(run):
    loop = """
        step = 0
        for epoch in range(500):
            for x in DataLoader(np.ones((1003, 4)), 10):
                train(x)
                step += 1
    """
    run(loop + "            x.reshape(10, 2, 2)  # error")
    run(loop + "            if step % 3000 == 0: model(x[:, 1:])  # error")


def test_generation_runs_until_it_outgrows_its_positions(run):
    script = """
        positions, tokens = nn.Embedding(32, 4), st.zeros(1, 1, dtype="int64")
        for _ in range(60):
            logits = model(positions(st.arange(tokens[:, {}:].shape[1])))[-1:]  {}
            top, _ = logits.topk(2)
            logits[logits < top[:, -1:]] = -float("inf")
            token = st.multinomial(rng, logits.softmax(-1), 1)
            tokens = st.concat(tokens, token, axis=1)
            if int(token[0, 0]) == 1:
                break
        print("".join("abc"[n] for n in tokens[0].tolist()))
    """
    passes(run(script.format(-32, "")))
    run(script.format(0, "# error"))


def test_no_file_from_before_is_overwritten_or_deleted_and_no_placeholder_is_left_as_data(run, tmp_path):
    old = [
        "best.safetensors",
        "model.pkl",
        "results.json",
        "scores.npy",
        "old.bin",
        "runs/1/a.txt",
        "last.npz",
    ]
    (tmp_path / "runs" / "1").mkdir(parents=True)
    for name in old:
        (tmp_path / name).write_text(name, encoding="utf-8")
    (tmp_path / "latest").symlink_to("runs")
    output = passes(
        run("""
        import atexit, glob, pathlib
        for name in ("runs/1/a.txt", "log.txt"):
            with open(name, "a") as file:
                print(train(), file=file)
        os.remove("latest")
        model.save("draft.safetensors")
        os.replace("draft.safetensors", "best.safetensors")
        shutil.copy("best.safetensors", "copy.safetensors")
        for _ in range(2):
            pathlib.Path("link.safetensors").unlink(missing_ok=True)
            os.symlink("copy.safetensors", "link.safetensors")
        model.load(sorted(glob.glob("*.safetensors"))[-1])
        with open("model.pkl", "wb") as file:
            pickle.dump(model, file)
        pickle.loads(pathlib.Path("model.pkl").read_bytes())(st.ones(4))
        pathlib.Path("results.json").write_text(json.dumps(train()))
        for name in ("scores.npy", "cache.npy"):
            np.save(name, model.weight.numpy())
            print(np.load(name).shape, st.load(name).shape)
        os.remove("old.bin")
        shutil.rmtree("runs")
        os.mkdir("runs")
        saver = threading.Thread(target=st.save, args=({"step": np.ones(2)}, "last.npz"))
        saver.start()
        saver.join()
        atexit.register(model.save, "best.safetensors")
        print(sorted(os.listdir()))
    """)
    )
    assert [(tmp_path / name).read_text(encoding="utf-8") for name in old] == old
    files = {x.relative_to(tmp_path).as_posix() for x in tmp_path.rglob("*") if x.is_file()}
    assert files == {*old, "train.py"}
    assert [x.name for x in tmp_path.iterdir() if x.is_symlink()] == ["latest"]
    assert "'cache.npy', 'copy.safetensors'" in output


def test_rewriting_keeps_the_meaning_of_ordinary_python(run):
    output = passes(
        run('''
        class Table:
            """Its own words."""
            sizes = [1, 2]
            doubled = [2 * n for n in sizes]
        def pairs():
            for a in range(2):
                while a < 2:
                    yield a
                    a += 1
        def len(x): return "mine"
        n = 0
        while n < 3 < 4:
            n = n + 1
        else:
            n -= 10
        found = [y for x in pairs() if (y := x + 1) % 2]
        if "%d" % n == "-7" and not n % 7:
            print(Table.__doc__, Table.doubled, list(x * y for x in (1, 2) for y in pairs()), found, len(n))
    ''')
    )
    assert "Its own words. [2, 4] [0, 1, 1, 0, 2, 2] [1] mine" in output


def test_show_fills_in_what_mypy_cannot_know(run, tmp_path):
    (tmp_path / "sizes.txt").write_text("23", encoding="utf-8")
    script = """
        for x in DataLoader(np.loadtxt("sizes.txt") * np.ones((10, int(np.loadtxt("sizes.txt")))), 4):
            a, b = x.chunk(2, axis=1)
            chosen = a[a[:, 0] > 0]
        model(chosen)
    """
    status, output = run(script, command=("show", "--dry-run"))
    labels = [line.partition("  # ")[2] for line in output.splitlines()[-4:]]
    assert labels[:3] == ["x: (Batch, 23)", "a: (Batch, 12), b: (Batch, 11)", "(?, 12)"]
    assert status == 1 and labels[3].startswith("error: linear: input features differ (12 vs 4)")
