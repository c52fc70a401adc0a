"""`distil`: one search of students, within a budget."""

from dataclasses import replace

from chimera.job.recipes.gaggle import SEARCH
from chimera.models.portfolio import PORTFOLIO

DISTIL = replace(
    SEARCH,
    command="distil",
    taught=True,
    counts=lambda limit, speed: {"max_epochs": PORTFOLIO.students.epochs},
)
