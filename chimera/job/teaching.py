"""What a job of students takes from its teacher: the data, the split and soft targets."""

import json
import logging
import math
from dataclasses import dataclass, fields

import numpy as np

from chimera.config import Settings, load_settings
from chimera.data.dataset import SPLITS, Dataset
from chimera.data.extra import read_extra
from chimera.data.load import Source
from chimera.data.options import Reading, Splitting
from chimera.errors import InputError
from chimera.job.clock import JobClock
from chimera.models.portfolio import PORTFOLIO
from chimera.models.student.soft_targets import SoftTargets, Teacher
from chimera.results.earlier import settings_of
from chimera.results.published import TEACHER, Published
from chimera.runtime.votes import Array
from chimera.store.backbones import read_backbone
from chimera.store.jobs import read_job
from chimera.store.models import read_weights
from chimera.store.runs import Run
from chimera.store.soft_targets import log_soft_targets, read_soft_targets
from chimera.workers.executor import Executor

log = logging.getLogger(__name__)
_SIZES = PORTFOLIO.students
_INHERITED = {field.name for kind in (Reading, Splitting) for field in fields(kind)}
_OWN_CHOICE = {"skip_bad", "image_root"}


def student_settings(teacher: Published, given: Settings) -> Settings:
    """The user's, with the teacher's data, its reading and its split, and a budget."""
    chosen = given.model_dump(mode="json", by_alias=True, include=given.model_fields_set)
    if fixed := sorted(chosen.keys() & _INHERITED - _OWN_CHOICE):
        raise InputError(f"A student has its teacher's data and split, so leave out {fixed[0]}.")
    if given.recipe != "fast":
        raise InputError("Only the fast recipe distils. Leave out `recipe`.")
    theirs = settings_of(read_job(teacher.job.client, teacher.job.run_id), {})
    name = teacher.version.name.removesuffix("-candidates")[:94]
    if chosen.get("name") == name:
        raise InputError(f"A student named {name} would replace its teacher. Give another --name.")
    usual = theirs.model_dump(mode="json", include={"data", "huber_delta", *_INHERITED})
    usual |= {"name": f"{name}-small"}
    if mflops := given.max_mflops or _SIZES.mflops * ("max_params" not in chosen):
        chosen["max_mflops"] = mflops
        usual["max_params"] = math.ceil(_SIZES.weights_per_mflop * mflops)
    return load_settings(usual | chosen | {"teacher": teacher.uri})


@dataclass(frozen=True)
class Teaching:
    teacher: Published
    data: Dataset
    images: Array  # the unlabelled ones

    @classmethod
    def of(
        cls, teacher: Published, data: Dataset, settings: Settings, source: Source | None
    ) -> "Teaching":
        if data.digest(*SPLITS) != teacher.truth.digest:
            raise InputError(
                f"The images or labels in {settings.data} are not those that {teacher.uri} learnt "
                "from. Give those with --data, or train a new teacher."
            )
        if teacher.members.val.shape[1] < len(teacher.truth.val):
            raise InputError(
                f"{teacher.uri} was not scored on all validation rows, so it cannot judge "
                "students. Train it for longer."
            )
        paths = settings.unlabelled or ()
        return cls(
            teacher, data, read_extra(paths, data, settings.skip_bad, source, settings.group_by)
        )

    def teach(self, run: Run, executor: Executor, clock: JobClock) -> None:
        """Give the workers the job's soft targets, from the store or else from the teacher."""
        executor.teach(read_soft_targets(run, self.images) or self._consult(run, executor, clock))

    def backbones(self) -> dict[str, bytes]:
        """The teacher's, by digest."""
        used = {
            backbone for c in self.teacher.members.candidates for backbone in c.genome.backbones
        }
        return {
            backbone.digest: read_backbone(self.teacher.run.client, backbone) for backbone in used
        }

    def as_teacher(self) -> Teacher:
        client, members = self.teacher.run.client, self.teacher.members.candidates
        return Teacher(
            genomes=tuple(member.genome for member in members),
            weights=tuple(read_weights(client, member.model_id) for member in members),
            votes=self.teacher.votes,
            left_out=self._left_out(),
        )

    def _consult(self, run: Run, executor: Executor, clock: JobClock) -> SoftTargets:
        students = (1 - _SIZES.teacher_share) * (clock("lesson").left or 0)
        executor.add_backbones(self.backbones())
        targets = executor.consult(self.as_teacher(), self.images, clock.deadline() - students)
        if (used := len(targets.images)) or len(self.images):
            more = " A longer --time-limit would use more." * (used < len(self.images))
            log.info(
                "The teacher answered %d of %d unlabelled images.%s", used, len(self.images), more
            )
        tags = self.teacher.version.tags
        figures = {key: float(tags[key]) for key in json.loads(tags["metrics"])}
        figures["one_image_ms"] = targets.one_image_ms
        run.log({TEACHER + key: v for key, v in figures.items()} | {"unlabelled_rows": used})
        log_soft_targets(run, targets)
        return targets

    def _left_out(self) -> Array:
        """A volume's answer stands for each of its slices."""
        members, truth, data = self.teacher.members, self.teacher.truth, self.data
        train = len(truth.trained)
        predictions = np.full(
            (len(members.val), train + len(truth.val), members.val.shape[2]), np.nan
        )
        predictions[:, train : train + members.val.shape[1]] = members.val
        for row, left_out in zip(predictions, members.left_out, strict=True):
            if left_out is not None:
                row[: len(left_out)] = left_out
        return predictions[:, np.concatenate([data.owners("train"), train + data.owners("val")])]
