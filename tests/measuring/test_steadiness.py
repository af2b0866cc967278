"""A host link is sampled over time, for longer if it is unsteady, and its spread says so."""

from types import SimpleNamespace

import pytest

import gpupeer
from gpupeer._base import clock
from gpupeer._measure import catalogue, runner, steadiness
from gpupeer._measure.experiments import Transfer
from gpupeer._model.path import Path


@pytest.fixture
def slowed(simulate, monkeypatch):
    """Slows each visit to the inbound link by the next of some factors. Lists visits' sources."""

    def slow_by(*factors):
        seen, left, run = [], iter(factors), runner.Runner.run

        def disturbed(self, task):
            outcome = run(self, task)
            if not outcome.samples:
                return outcome
            seen.append(task.paths[0].source)
            factor = next(left, 1) if seen[-1] == "host" else 1
            samples = (s._replace(elapsed_us=s.elapsed_us * factor) for s in outcome.samples)
            return outcome._replace(samples=tuple(samples))

        monkeypatch.setattr(runner.Runner, "run", disturbed)
        return seen

    simulate("single")
    monkeypatch.setattr(steadiness, "WATCH_S", 1000)  # so that no count depends on this machine
    monkeypatch.setattr(steadiness, "VISITS_APART_S", 0)
    return slow_by


@pytest.mark.parametrize("stall", [(50,), (1, 1, 1, 50), (0.8, 50)])
def test_one_stray_sample_each_way_moves_nothing(slowed, stall):
    expected = gpupeer.host_bandwidth()[0, 0]
    slowed(*stall)
    assert gpupeer.host_bandwidth()[0, 0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("spells", "share"), [((1, 1, 2), 5 / 6), ((1, 2, 2), 4 / 6), ((2, 2, 1, 1, 1, 1, 1), 6 / 7)]
)
def test_a_rate_is_what_a_long_copy_would_get_through_the_spells(slowed, spells, share):
    quiet = gpupeer.host_bandwidth()[0, 0]
    slowed(*spells * 7)
    assert gpupeer.host_bandwidth()[0, 0] == pytest.approx(quiet * share)


def test_a_latency_stays_the_typical_one(slowed):
    quiet = gpupeer.host_latency()[0]
    slowed(*(1, 1, 9) * 7)
    latencies = gpupeer.host_latency()
    assert (latencies[0], latencies.samples[0]) == (pytest.approx(quiet), 21)


def test_samples_taken_at_once_make_a_median():
    inbound = [Transfer(Path("host", 0), 0)]
    fixed, adaptive = (catalogue.bandwidth(inbound, catalogue.Effort(samples=n)) for n in (9, None))
    assert steadiness.figure(fixed, [50, 50, 20] * 3) == 50
    assert steadiness.figure(adaptive, [50, 50, 50, 20, 20]) == 50  # as many as a check takes


def test_only_the_unsteady_cell_takes_more_than_seven_visits_and_its_spread_says_why(slowed):
    visits = slowed(*(1, 2) * 10)
    rates = gpupeer.host_bandwidth()
    assert (visits.count("host"), visits.count(0)) == (21, 7)
    assert rates.samples[:, 0].tolist() == [21, 7]
    assert rates.spread[:, 0] == pytest.approx([0.5, 0])


def test_cells_take_turns(slowed):
    visits = slowed()
    gpupeer.host_bandwidth()
    assert visits == ["host", 0] * 7


def test_seven_visits_are_made_however_long_they_take_and_no_more_after_that(slowed, monkeypatch):
    monkeypatch.setattr(steadiness, "WATCH_S", 0)
    visits = slowed(*(1, 2) * 10)
    gpupeer.host_bandwidth()
    assert visits.count("host") == 7


@pytest.fixture
def waits_s(slowed, monkeypatch):
    """The runner's sleeps, in which alone its time passes."""
    waits_s, frozen_s = [], clock.now()
    monkeypatch.setattr(steadiness, "VISITS_APART_S", 0.03)
    monkeypatch.setattr(runner, "time", SimpleNamespace(sleep=waits_s.append))
    monkeypatch.setattr(runner, "clock", SimpleNamespace(now=lambda: frozen_s + sum(waits_s)))
    return waits_s


def test_visits_to_a_real_host_are_spaced_out(waits_s, monkeypatch):
    gpupeer.host_bandwidth()
    assert not waits_s
    monkeypatch.setattr(runner.Inventory, "simulated", False)
    gpupeer.host_bandwidth()
    assert waits_s == pytest.approx([0.03] * 6)


def test_no_time_is_spent_waiting_for_a_visit_that_would_come_too_late(
    slowed, waits_s, monkeypatch
):
    monkeypatch.setattr(steadiness, "WATCH_S", 0.35)
    monkeypatch.setattr(runner.Inventory, "simulated", False)
    visits = slowed(*(1, 2) * 10)
    gpupeer.host_bandwidth()
    assert visits.count("host") == 12
    assert waits_s == pytest.approx([0.03] * 11)


def test_a_slow_start_takes_nothing_from_the_time_for_visits(slowed, monkeypatch):
    start, frozen_s, started = runner.Runner.start, clock.now(), set()

    def slow_start(self, gpu):
        started.add(gpu)
        return start(self, gpu)

    monkeypatch.setattr(steadiness, "WATCH_S", 1)
    monkeypatch.setattr(runner.Runner, "start", slow_start)
    monkeypatch.setattr(runner, "clock", SimpleNamespace(now=lambda: frozen_s + 2 * len(started)))
    visits = slowed(*(1, 2) * 10)
    gpupeer.host_bandwidth()
    assert visits.count("host") == 21


def test_long_copies_are_not_repeated(slowed):
    visits = slowed(1000)
    gpupeer.host_bandwidth()
    assert (visits.count("host"), visits.count(0)) == (1, 7)


def test_a_link_within_the_gpus_is_visited_once(slowed):
    visits = slowed()
    gpupeer.bandwidth()
    assert visits == [0]


def test_a_number_of_samples_that_the_user_fixed_is_kept(slowed):
    slowed(2)
    assert (gpupeer.host_bandwidth(samples=3).samples == 3).all()


def test_a_later_visit_spends_no_pass_on_warming_up(simulate):
    simulate("single")
    task = catalogue.bandwidth([Transfer(Path("host", 0), 0)], catalogue.Effort())
    costs_s = []
    with runner.open_runner("visits", None, None, False) as opened:
        later = steadiness.revisit(task, opened.run(steadiness.first_visit(task)))
        for visit in (later, later.sampled(earlier_samples=0)):
            before_s = opened.virtual_clock_s
            assert len(opened.run(visit).samples) == 1
            costs_s.append(opened.virtual_clock_s - before_s)
    assert costs_s[0] / costs_s[1] == pytest.approx(1 / 2, rel=0.02)


def test_a_size_that_a_stall_kept_small_is_found_again(simulate, monkeypatch):
    simulate("single")
    expected = gpupeer.host_bandwidth()
    run, stalls = runner.Runner.run, [1000]

    def stalled(self, task):
        if not stalls:
            return run(self, task)
        small = run(self, task.sampled(max_size=task.sampling.min_size))
        samples = (small.samples[0]._replace(elapsed_us=stalls.pop()),)
        return small._replace(task=task, samples=samples)

    monkeypatch.setattr(runner.Runner, "run", stalled)
    monkeypatch.setattr(steadiness, "WATCH_S", 1000)
    rates = gpupeer.host_bandwidth()
    assert rates.sizes.tolist() == expected.sizes.tolist()
    assert rates[:, 0].tolist() == pytest.approx(expected[:, 0].tolist())


def test_a_proof_of_a_host_link_has_no_samples_to_add_to(simulate):
    simulate("single")
    proof = catalogue.proof(Transfer(Path("host", 0), 0), 1 << 20)
    with runner.open_runner("proof", None, None, False) as opened:
        (outcome,) = opened.run_all([proof])
    assert (outcome.task, outcome.failure, outcome.samples) == (proof, None, ())
