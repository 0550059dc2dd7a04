"""What the kidney and nuclei networks are, and how much each group of examples weighs in their training."""

from dataclasses import dataclass, replace

from nephrolens.segmentation.learned.description import CORE, SCLEROSED, Description, outputs_for
from nephrolens.training.loop import Schedule

OUTPUTS = ("glomerulus", "glomerulus" + CORE, SCLEROSED, "tuft", "tubule", "tubule" + CORE, "artery", "lumen")
WHOLE, WHOLE_CORE, SCLEROSIS, TUFT, TUBULE, TUBULE_CORE, ARTERY, LUMEN = range(len(OUTPUTS))


@dataclass(frozen=True)
class Group:
    """`shares` has a weight for each pixel size; the first is that of the pack.

    `trust` is how much the group's own labels count, beside the teacher's, in what the student learns.
    `for_teacher` scales the weights while the teacher learns.
    """

    shares: dict[float, float]
    trust: float = 0.5
    for_teacher: float = 1.0

    @property
    def mpp(self):
        return next(iter(self.shares))


@dataclass(frozen=True)
class Pasting:
    """Glomeruli of the `donors`, at some width in pixels, on a group at a pixel size."""

    ground: str
    mpp: float
    widths: tuple[int, int]
    share: float
    donors: tuple[str, ...] = ("crops", "multistain", "boxed rodent", "boxed tile")


@dataclass(frozen=True)
class Plan:
    """`cell` is the side, in pixels, of what the teacher sees as one token.

    The groups in `coarse` are also shown as coarser scans, by a factor within a range, with a share of their weight.
    """

    model: Description
    groups: dict[str, Group]
    cell: int
    teacher: Schedule
    student: Schedule
    refining: Schedule
    coarse: dict[str, tuple[tuple[float, float], float]]
    pastings: tuple[Pasting, ...] = ()

    def without(self, source):
        """With one source kept out, and so also the labels that an earlier network made, which had seen it."""
        groups = {name: group for name, group in self.groups.items() if not name.startswith(source)}
        return replace(self, groups={n: g if g.trust else replace(g, for_teacher=0) for n, g in groups.items()})

    def taught_by_itself(self):
        """The shipped network knows no more than the labels, so they count for more."""
        return replace(
            self, groups={n: replace(g, trust=max(0.4 + g.trust / 2, g.trust)) for n, g in self.groups.items()}
        )


# Human glomeruli at 3.2 and 5 µm per pixel are as large as those of rats and mice at 1.6, and so are tubules at 1.5.
KIDNEY = Plan(
    Description(1.0, OUTPUTS, 60, 64, stages=3, coarse_mpp=1.6),
    {
        "widefield": Group({1.5: 4.5, 2.0: 3.5, 3.2: 4, 5.0: 2}),
        "multistain": Group({1.0: 2, 1.4: 2, 2.0: 1.5, 3.2: 1}),
        "tiles": Group({1.0: 1, 1.5: 1, 2.2: 0.5}),
        "biopsies": Group({1.6: 7, 1.1: 1.5, 3.2: 1.5}),
        "capsules": Group({1.2: 1, 2.0: 0.7}),
        "tufts": Group({1.2: 1.3, 2.0: 0.7}),
        "mice": Group({1.6: 5}, for_teacher=0.7),
        "tubules": Group({1.0: 2.5, 1.4: 1.5}),
        "arteries": Group({1.0: 1.5, 1.6: 1.5}),
        "boxed rodent": Group({1.0: 6, 0.75: 1.5, 1.6: 4}, for_teacher=0.55),
        "boxed slide": Group({1.0: 3, 1.6: 2.5}, for_teacher=0.6),
        "boxed biopsy": Group({1.0: 1.2, 1.6: 1}),
        "boxed tile": Group({1.0: 3.5, 1.5: 3.5}, for_teacher=0.4),
        "finds": Group({1.6: 3.5, 1.1: 1, 2.6: 1.5}),
        "human fields": Group({0.75: 1.5, 1.0: 4, 1.5: 3}, for_teacher=2),
        "rodent fields": Group({0.75: 1, 1.0: 3}, for_teacher=1.6),
        "section": Group({2.0: 1.5, 3.2: 1}, for_teacher=0),
        "crops": Group({1.5: 0}, trust=1),
        "painted": Group({0.75: 1.3, 1.0: 4.5, 1.6: 2.5}, trust=1, for_teacher=0.8),
        "generated": Group({1.0: 1, 1.6: 0.5}, trust=1, for_teacher=0),
    },
    cell=8,
    teacher=Schedule(8, 500, 32, 256, 1e-3, restaining=0.5, keeps_best=False, encoder_rate=0.04),
    student=Schedule(30, 500, 64, 224, 2e-3, restaining=0.6, keeps_best=False, seed=1),
    refining=Schedule(12, 450, 8, 160, 4e-4, restaining=0.6, keeps_best=False, compiled=True, seed=3),
    coarse={
        "painted": ((1.2, 2.4), 0.25),
        "boxed rodent": ((1.4, 2.6), 0.4),
        "rodent fields": ((1.5, 2.6), 0.3),
        "boxed tile": ((1.5, 2.6), 0.15),
    },
    pastings=(
        Pasting("boxed rodent", 1.6, (26, 70), 3.5),
        Pasting("boxed rodent", 1.0, (45, 110), 1.5),
        Pasting("boxed tile", 2.4, (26, 70), 1.5),
        Pasting("boxed slide", 2.4, (26, 70), 1),
        Pasting("widefield", 2.0, (55, 110), 1),
    ),
)

_OUTLINED_NUCLEI = {
    "nuinsseg": Group({0.5: 9, 0.67: 5}, for_teacher=1.8),
    "nuinsseg as PAS": Group({0.5: 3}, for_teacher=2),
    "dsb": Group({0.5: 4}, for_teacher=2),
    "monuseg": Group({0.5: 11, 0.6: 3}, for_teacher=1.6),
    "monuseg as PAS": Group({0.5: 3}, for_teacher=2),
    "painted": Group({0.5: 10}, trust=1),
}
_KIDNEY_NUCLEI = {"human": 18, "rodent": 9, "slide": 10, "camera": 6, "stains": 4, "glomeruli": 8}
NUCLEI = Plan(
    Description(
        0.5,
        outputs_for(["nucleus"]),
        8,
        32,
        stages=2,
        blocks=1,
        sure_cores={"nucleus": 1.5},
        prominences={"nucleus": 0.15},
    ),
    _OUTLINED_NUCLEI | {name: Group({0.5: share}, trust=0, for_teacher=0.2) for name, share in _KIDNEY_NUCLEI.items()},
    cell=4,
    teacher=Schedule(4, 300, 32, 128, 1e-3, restaining=0.3, keeps_best=False, encoder_rate=0.04),
    student=Schedule(12, 500, 96, 128, 4e-3, restaining=0.25, keeps_best=False, seed=1),
    refining=Schedule(8, 500, 16, 96, 1e-3, restaining=0.25, keeps_best=False, compiled=True, seed=3),
    coarse=dict.fromkeys([*_OUTLINED_NUCLEI, *_KIDNEY_NUCLEI], ((1.2, 2.1), 0.6)),
)
PLANS = {"kidney": KIDNEY, "nuclei": NUCLEI}
