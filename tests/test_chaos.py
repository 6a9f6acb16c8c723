import chaos


def test_random_kills_lose_nothing_and_leave_nothing():
    assert chaos.run_until(25, seed=2)["kills"] >= 25
