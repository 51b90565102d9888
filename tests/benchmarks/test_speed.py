"""The speed benchmark compares like with like, and reports what it measured. Nothing here is timed."""

import dataclasses
from xml.etree import ElementTree

import pytest

from benchmarks.speed import markdown, race, training, with_shapetape
from benchmarks.speed.chart import chart
from benchmarks.speed.contenders import CONTENDERS
from benchmarks.speed.workloads import ODD, ROUND
from tests.support.eager import numpy_only


@pytest.mark.parametrize("name", ODD)
def test_a_workload_trains_as_in_pytorch(name):
    import torch

    from benchmarks.speed import with_torch

    def losses(step):
        first, *_, last = [step.loss(step.run()) for _ in range(3)]
        return race.Losses(first, last)

    workload = dataclasses.replace(ODD[name], batch=2)
    try:
        theirs = losses(with_torch.prepare(workload, "default", "cpu"))
    finally:
        torch.set_flush_denormal(False)
    with numpy_only():
        assert race.agree(losses(with_shapetape.prepare(workload, "eager", "cpu")), theirs)


def test_a_race_in_processes_checks_the_loss():
    entries = [race.Entry(CONTENDERS["eager"], "tiny", batch) for batch in (None, 3)]
    with race.lined_up(entries, "cpu") as losses:
        assert all(seconds > 0 for seconds in race.timed(list(losses), race.Settings(rounds=1, seconds=0)))
        with pytest.raises(SystemExit, match="do not reach the same loss"):
            race.check_losses("tiny", losses)


def test_a_wrong_update_is_noticed_though_the_loss_is_close():
    assert race.agree(race.Losses(2.0, 1.999), race.Losses(2.0, 1.999001))
    assert not race.agree(race.Losses(2.0, 1.999), race.Losses(2.0, 1.9991))


def test_the_operations_of_a_step():
    assert ROUND["mlp"].operations() == 2 * 128 * (2 * 784 * 512 + 3 * 512 * 128 + 3 * 128 * 10)


def test_leads_and_chart():
    result = training.Result("a<b", dict(zip(training.LABELS, (1e-3, 4e-3, 8e-3, 5e-3, 3e-3, 6e-3))), 1.0)
    assert (result.compiled_lead, result.eager_lead) == (3, 2)
    picture = ElementTree.fromstring(chart([result]))
    widths = [float(bar.get("width")) for bar in picture.findall("{*}rect")]
    assert [round(width / widths[0]) for width in widths] == [1, 4, 8, 5, 3, 6]
    assert {"a<b", markdown.milliseconds(8e-3)} <= set(picture.itertext())


def test_the_models_table_gives_the_mean_and_the_worst_case():
    def result(name, compiled, eager):
        return training.Result(name, dict(zip(training.LABELS, (compiled, eager, 12.0, 9.0, 8.0, 10.0))), 1.0)

    table = training.report_models([result("a", 4.0, 12.0), result("b", 1.0, 3.0)])
    assert table.endswith("| Geometric mean | 4.00× | 2.00× |\n| Worst case | 2.00× | 1.00× |")
