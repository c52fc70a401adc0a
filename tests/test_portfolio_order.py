"""The rule that orders a portfolio of probes."""

from experiments.portfolio import greedy_order

SOLVES = {"wide": {1, 2, 3}, "its copy": {1, 2, 3}, "narrow": {4}, "useless": set()}


def error(order):
    return 5 - len(set().union(*map(SOLVES.get, order)))


def test_entries_come_by_what_they_add_while_they_fit():
    assert greedy_order(list(SOLVES), error, lambda order: True) == ("wide", "narrow")
    assert greedy_order(list(SOLVES), error, lambda order: len(order) < 2) == ("wide",)
    assert greedy_order(list(SOLVES), error, lambda order: "wide" not in order)[0] == "its copy"
