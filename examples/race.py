"""Three searches for a factor race each other. The losers are stopped, not waited for."""

import math

import queuety_mp as qmp

NUMBER = 1_000_000_000_039 * 1_000_000_000_061


def trial_division():
    return next(n for n in range(3, NUMBER, 2) if NUMBER % n == 0)  # this would take a day


def fermat():
    high = math.isqrt(NUMBER) + 1
    while math.isqrt(gap := high * high - NUMBER) ** 2 != gap:
        high += 1
    return high - math.isqrt(gap)


def pollard_rho():
    slow = fast = 2
    while True:
        slow, fast = (slow * slow + 1) % NUMBER, ((fast * fast + 1) ** 2 + 1) % NUMBER
        if (factor := math.gcd(slow - fast, NUMBER)) > 1:
            return factor


name, factor = qmp.first(lambda way: (way.__name__, way()), [trial_division, fermat, pollard_rho])
print(f"{name} won: {NUMBER} = {factor} x {NUMBER // factor}")
