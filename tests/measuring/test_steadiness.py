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


@pytest.mark.parametrize("spell", [(2,), (1, 2), (2, 2), (0.8, 0.8), (2, 1, 2)])
def test_a_spell_in_which_the_samples_agree_is_outvoted_by_other_visits(slowed, spell):
    expected = gpupeer.host_bandwidth()[0, 0]
    slowed(*spell)
    assert gpupeer.host_bandwidth()[0, 0] == pytest.approx(expected)


def test_only_the_unsteady_cell_takes_more_than_three_visits_and_its_spread_says_why(slowed):
    visits = slowed(1, 2, 1, 2, 1, 2, 1)
    rates = gpupeer.host_bandwidth()
    assert (visits.count("host"), visits.count(0)) == (7, 3)
    assert rates.samples[:, 0].tolist() == [21, 9]
    assert rates.spread[:, 0] == pytest.approx([0.5, 0])


def test_cells_take_turns(slowed):
    visits = slowed()
    gpupeer.host_bandwidth()
    assert visits == ["host", 0] * 3


def test_three_visits_are_made_however_long_they_take_and_no_more_after_that(slowed, monkeypatch):
    monkeypatch.setattr(steadiness, "WATCH_S", 0)
    visits = slowed(1, 2, 1, 2)
    gpupeer.host_bandwidth()
    assert visits.count("host") == 3


@pytest.fixture
def waits_s(slowed, monkeypatch):
    """The runner's sleeps, in which alone its time passes."""
    waits_s, frozen_s = [], clock.now()
    monkeypatch.setattr(steadiness, "VISITS_APART_S", 0.09)
    monkeypatch.setattr(runner, "time", SimpleNamespace(sleep=waits_s.append))
    monkeypatch.setattr(runner, "clock", SimpleNamespace(now=lambda: frozen_s + sum(waits_s)))
    return waits_s


def test_visits_to_a_real_host_are_spaced_out(waits_s, monkeypatch):
    gpupeer.host_bandwidth()
    assert not waits_s
    monkeypatch.setattr(runner.Inventory, "simulated", False)
    gpupeer.host_bandwidth()
    assert waits_s == pytest.approx([0.09, 0.09])


def test_no_time_is_spent_waiting_for_a_visit_that_would_come_too_late(
    slowed, waits_s, monkeypatch
):
    monkeypatch.setattr(steadiness, "WATCH_S", 0.35)
    monkeypatch.setattr(runner.Inventory, "simulated", False)
    visits = slowed(1, 2, 1, 2, 1, 2, 1)
    gpupeer.host_bandwidth()
    assert visits.count("host") == 4
    assert waits_s == pytest.approx([0.09] * 3)


def test_a_slow_start_takes_nothing_from_the_time_for_visits(slowed, monkeypatch):
    start, frozen_s, started = runner.Runner.start, clock.now(), set()

    def slow_start(self, gpu):
        started.add(gpu)
        return start(self, gpu)

    monkeypatch.setattr(steadiness, "WATCH_S", 1)
    monkeypatch.setattr(runner.Runner, "start", slow_start)
    monkeypatch.setattr(runner, "clock", SimpleNamespace(now=lambda: frozen_s + 2 * len(started)))
    visits = slowed(1, 2, 1, 2, 1, 2, 1)
    gpupeer.host_bandwidth()
    assert visits.count("host") == 7


def test_long_copies_are_not_repeated(slowed):
    visits = slowed(1000)
    gpupeer.host_bandwidth()
    assert (visits.count("host"), visits.count(0)) == (1, 3)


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
        later = steadiness.revisit(task, opened.run(steadiness.first_visit(task)), 1)
        for visit in (later, later.sampled(is_warm=False)):
            before_s = opened.virtual_clock_s
            assert len(opened.run(visit).samples) == 3
            costs_s.append(opened.virtual_clock_s - before_s)
    assert costs_s[0] / costs_s[1] == pytest.approx(3 / 4, rel=0.02)


def test_a_proof_of_a_host_link_has_no_samples_to_add_to(simulate):
    simulate("single")
    proof = catalogue.proof(Transfer(Path("host", 0), 0), 1 << 20)
    with runner.open_runner("proof", None, None, False) as opened:
        (outcome,) = opened.run_all([proof])
    assert (outcome.task, outcome.failure, outcome.samples) == (proof, None, ())
