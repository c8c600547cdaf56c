"""The trials in short. `python -m tests.faults` runs them at full size."""

from pprint import pformat
from types import SimpleNamespace

from tests.faults import crowd, kills, mutations, rig, scale, soak
from tests.traffic import Destination, Study


def missed(trial, counts):
    return {what: counts[what] for what in trial.MUST_BE_ZERO if counts[what]}


def test_kills_lose_and_duplicate_nothing(tmp_path):
    counts = kills.run(tmp_path, seed=1, kills=6, series=18)
    assert not missed(kills, counts)
    assert counts["series"] == 18
    assert [counts[f"kills of the {role}"] for role in kills.ROLES] == [2, 2, 2]


def test_each_of_64_senders_gets_its_own_result(tmp_path):
    counts = crowd.run(tmp_path, seed=1, senders=64, series_each=1)
    assert not missed(crowd, counts)
    assert counts["series"] == 64


def test_damage_gives_no_crash_no_hang_and_no_false_normal(tmp_path):
    counts = mutations.run(tmp_path, seed=1, mutations=80)
    assert not missed(mutations, counts)
    assert counts["series known to be incomplete"] >= 10


def test_memory_threads_and_descriptors_stay_flat(tmp_path):
    counts = soak.run(tmp_path, seed=1, series=50, stops=5)
    assert not missed(soak, counts), pformat(counts)  # As text, which pytest does not cut short.


def test_ten_times_the_slices_take_at_most_ten_times_the_memory(tmp_path):
    counts = scale.run(tmp_path, seed=1, side=128, rounds=1)
    assert not counts["wrong verdict"]
    assert counts["MB at the peak"]["ratio"] <= 10


def test_the_counts_show_a_loss_a_duplicate_and_a_wrong_verdict():
    def report(uid, verdict=None):
        return SimpleNamespace(kind="report", instance_uid=uid, verdict=verdict or rig.verdict_of(False))

    with Destination() as destination:
        destination.arrivals = {
            "twice": [report("1"), report("2")],
            "resent": [report("3"), report("3")],
            "wrong": [report("4", "skipped")],
        }
        counts = rig.count_results(
            destination, [(Study(uid, []), False) for uid in (*destination.arrivals, "lost")]
        )
    assert [counts[what] for what in ("series", "lost", "duplicated", "wrong verdict")] == [4, 1, 1, 1]
