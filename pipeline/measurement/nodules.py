"""Solid nodules and masses."""

from pipeline.evidence import Finding
from pipeline.measurement.chest import Chest
from pipeline.measurement.lesions import Lesion
from pipeline.measurement.lung import FLUID_PARTS, Lung
from pipeline.measurement.outcome import Outcome, score
from pipeline.outline import Outline, OutlinedFinding
from pipeline.terms import Condition, Region, State

REACH_MM = 10
"""Ours. Smaller nodules are reported when found, but too many of those drawn into real lungs are missed."""
REACH_SLICES = 3
"""Ours. A nodule that spans fewer slices merges with the vessels beside it."""
MASS_DOUBT = "it may be consolidation or collapse"
SUBSOLID = "the rounded lesion may be a subsolid nodule"
NODULE_DOUBT = "it may be a vessel, a scar or a small patch"


def nodules(chest: Chest) -> Outcome:
    least_mm = chest.thresholds.nodule_diameter_mm
    found = [(lesion, lung) for lung in chest.lungs for lesion in chest.lesions[lung.side]]
    found.sort(key=lambda each: -each[0].axes.diameter_mm)
    # Sizes are reported in whole millimetres.
    probability = score(found[0][0].axes.diameter_mm if found else 0, least_mm - 0.5)
    sizeable = [(lesion, lung) for lesion, lung in found if lesion.axes.diameter_mm >= least_mm - 0.5]
    if any(lesion.sure for lesion, _ in sizeable):
        # Most small doubtful densities are vessels, so beside a sure nodule they are only named under the limits.
        findings = tuple(_finding(lesion, lung) for lesion, lung in sizeable if lesion.sure or lesion.bulky)
        doubts = tuple(_doubt(lesion, lung) for lesion, lung in sizeable if not (lesion.sure or lesion.bulky))
        return Outcome(State.PRESENT, probability, findings=findings, limitations=doubts)
    if sizeable:
        reason = MASS_DOUBT if sizeable[0][0].bulky else NODULE_DOUBT
        return Outcome(State.UNCERTAIN, 0.5, reason=reason, findings=tuple(_finding(*each) for each in sizeable))
    if chest.spots:
        return Outcome(State.UNCERTAIN, 0.5, reason=SUBSOLID, told_with=Condition.LUNG_OPACITY)
    reach_mm = max(least_mm, REACH_MM, REACH_SLICES * chest.slice_mm)
    airless = any(each.consolidation.any() for each in chest.patches) or any(
        chest.anatomy.parts[part].any() for part in FLUID_PARTS.values()
    )
    where = "in aerated lung outside the hila" if airless else "outside the hila"
    return Outcome(State.ABSENT, probability, reach=f"of solid type and {reach_mm:.0f} mm or more {where}")


def _finding(lesion: Lesion, lung: Lung) -> Finding:
    return OutlinedFinding(
        condition=Condition.LUNG_NODULE,
        region=Region.LUNG,
        side=lung.side,
        position_lps_mm=lesion.position_lps_mm,
        measurements={
            **lesion.axes.figures,
            "volume_ml": round(lesion.volume_ml, 2),
            "attenuation_hu": round(lesion.attenuation_hu),
        },
        zone=lung.zone_at(lesion.position_lps_mm),
        state=State.PRESENT if lesion.sure else State.UNCERTAIN,
        remark=_remark(lesion),
        outline=Outline.of(lesion.mask, lesion.grid),
    )


def _remark(lesion: Lesion) -> str | None:
    if not lesion.may_be_airless_lung:
        return None
    return "part of it may be airless lung" if lesion.sure else MASS_DOUBT


def _doubt(lesion: Lesion, lung: Lung) -> str:
    zone = lung.zone_at(lesion.position_lps_mm)
    place = f"the {zone} zone of the {lung.side} lung" if zone else f"the {lung.side} lung"
    size = f"{int(lesion.axes.figures['diameter_mm'] + 0.5)} mm"
    return f"A further density of {size} in {place} needs review: {NODULE_DOUBT}."
