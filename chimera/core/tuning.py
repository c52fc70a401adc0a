"""Every hand-set number of the fast recipe's scheduling, and the switches of its ablations.

What describes a family of networks, and not the use of time, is in `spaces/portfolio.toml`.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    # The race's share of the time is the least of these three.
    race_share: float = 0.4
    # Where the smallest network could see the data only a few times, training pays more.
    ample_epochs: float = 400  # the share is its epochs over this
    # Few validation rows would mostly find the luckiest network.
    ranking_rows: float = 450  # the share is their count over this

    # More time buys both more starts and longer trials.
    starts: float = 1.4  # times the root of the race's seconds
    least_starts: int = 4
    halving: float = 2  # each rung has this many times fewer places (Karnin et al., 2013)
    # Rungs score this many validation rows, or as few as that if scoring would outlast training.
    rung_rows: int = 1000
    least_rows: int = 200

    behind: float = 2  # an entrant drops out when it trails by so many paired standard errors
    ahead: float = 1  # a child needs this lead, or luck alone would change half of the slots
    poor: float = 0.2  # above this share of a blind guess's loss, something may be unlearnt
    horizon: float = 2  # a clear gain is expected to repeat so many times in the last stage
    runoff_share: float = 0.4  # of the time left, for a longer rung if the race is undecided
    fallback_share: float = 0.03  # of the time left, to score the race's survivors on all rows

    # A network of m times the work must be able to see sqrt(m) times so many images.
    start_images: float = 5000
    final_images: float = 50_000
    # A member gets this many epochs before there is another, and more on more than a few rows.
    member_epochs: float = 32
    member_exponent: float = 0.4
    few_rows: int = 3000  # up to here, the validation rows are worth a refit
    before_refit: float = 0.35  # a finalist's part of the time that it and its refit have
    late_probe: float = 0.4  # how far into its training a poor network is tried on mirrors

    closing_seconds: float = 4  # to select, register, draw the figures and exit
    grace: float = 0.03  # of the limit: scoring may overrun by this, or by the closing time
    caution: float = 1.1  # the time to score is estimated from a few rows
    most_scoring: float = 0.8  # of a task's time

    bees: bool = True  # without them, random starts take their time
    contribution: bool = True  # a probe is judged by what it adds to the vote, not alone
    patience: bool = True  # slow starters and each family's leader wait for their curves
    growth: bool = True  # finalists are widened
    probe: bool = True  # harmless augmentations are adopted
    answers: bool = True  # students learn a teacher's answers beside the labels
    features: bool = True  # and which images its features find alike
    mixing: bool = False  # on images that are pasted into each other


TUNING = Tuning()
