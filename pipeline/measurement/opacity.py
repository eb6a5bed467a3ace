"""Ground-glass opacity and consolidation, each as a share of its lung. The volumes that count are ours."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pipeline.evidence import Finding
from pipeline.measurement.chest import Chest
from pipeline.measurement.haze import Spot
from pipeline.measurement.lung import Lung
from pipeline.measurement.outcome import Outcome, extent_of, score
from pipeline.measurement.shapes import innermost
from pipeline.outline import Outline, OutlinedFinding
from pipeline.terms import Condition, Extent, Region, State
from pipeline.volume import Mask

GROUND_GLASS_ML = (8, 30)
"""In one lung: from the first it is uncertain, and from the second present."""
CONSOLIDATION_ML = (4, 10)
REACH = "larger than 3 cm"


def ground_glass(chest: Chest) -> Outcome:
    masks = {each.lung: (each.ground_glass, each.whole_ground_glass) for each in chest.patches}
    doubt = "a small patch may come from gravity or motion"
    outcome = _judge(Condition.LUNG_OPACITY, "ground_glass", masks, GROUND_GLASS_ML, doubt)
    outcome = _with_spots(outcome, chest.spots)
    if not chest.shallow_breath or any(each.extent in (Extent.MODERATE, Extent.SEVERE) for each in outcome.findings):
        return outcome
    # The threshold rises with the lungs' own density, so a haze over all of both would pass unseen.
    reason = "the lungs are dense throughout, from a shallow breath or from diffuse disease"
    if outcome.findings:
        return replace(outcome, state=State.UNCERTAIN, probability=0.5, reason=reason)
    return Outcome(State.NOT_ASSESSED, reason=reason)


def consolidation(chest: Chest) -> Outcome:
    masks = {each.lung: (each.consolidation, each.consolidation) for each in chest.patches}
    doubt = "a small patch may be a scar, collapse or a tumour"
    outcome = _judge(Condition.CONSOLIDATION, "consolidated", masks, CONSOLIDATION_ML, doubt)
    masses = [lesion for found in chest.lesions.values() for lesion in found if lesion.bulky]
    if outcome.state is State.ABSENT and any(each.may_be_airless_lung for each in masses):
        return Outcome(
            State.UNCERTAIN,
            0.5,
            reason="the dense lesion may be partly or wholly airless lung",
            told_with=Condition.LUNG_NODULE,
            figures=outcome.figures,
        )
    if outcome.state is State.ABSENT and masses:
        # A round pneumonia looks like a tumour.
        return replace(outcome, reach=f"{REACH} elsewhere")
    return outcome


def _with_spots(patches: Outcome, spots: Sequence[tuple[Lung, Spot]]) -> Outcome:
    distinct = tuple(_spot(lung, spot) for lung, spot in spots if not spot.faint)
    if patches.state is State.PRESENT or not spots:
        return replace(patches, findings=(*patches.findings, *distinct))
    if distinct:
        others = (_in_doubt(each, patches.reason) for each in _in_other_lungs(patches, distinct))
        return Outcome(State.PRESENT, 0.5, findings=(*distinct, *others), figures=patches.figures)
    faint = tuple(_spot(*each) for each in spots)
    findings = (*faint, *_in_other_lungs(patches, faint))
    return Outcome(State.UNCERTAIN, 0.5, reason="it is faint", findings=findings, figures=patches.figures)


def _in_other_lungs(patches: Outcome, spots: Sequence[Finding]) -> list[Finding]:
    """A small patch in a spot's lung is most likely the spot itself."""
    return [each for each in patches.findings if each.side not in {spot.side for spot in spots}]


def _in_doubt(finding: Finding, doubt: str | None) -> Finding:
    return finding.model_copy(update={"state": State.UNCERTAIN, "remark": doubt})


def _judge(
    condition: Condition, name: str, masks: Mapping[Lung, tuple[Mask, Mask]], limits_ml: tuple[float, float], doubt: str
) -> Outcome:
    """Of each lung's masks, the first decides whether there is any, and the second is measured."""
    least_ml, sure_ml = limits_ml
    volumes_ml = {lung: lung.volume_ml(certain) for lung, (certain, _) in masks.items()}
    whole_ml = sum(lung.volume_ml(whole) for lung, (_, whole) in masks.items())
    percent = 100 * whole_ml / sum(lung.volume_ml(lung.mask) for lung in masks)
    figures = {f"{name}_share_percent": round(percent, 1)}
    probability = score(max(volumes_ml.values()), sure_ml)
    affected = sorted((lung for lung in masks if volumes_ml[lung] >= least_ml), key=lambda lung: -volumes_ml[lung])
    if not affected:
        return Outcome(State.ABSENT, probability, reach=REACH, figures=figures)
    findings = tuple(_patch(condition, lung, masks[lung][1]) for lung in affected)
    if volumes_ml[affected[0]] < sure_ml:
        return Outcome(State.UNCERTAIN, probability, reason=doubt, findings=findings, figures=figures)
    pairs = zip(affected, findings, strict=True)
    findings = tuple(each if volumes_ml[lung] >= sure_ml else _in_doubt(each, doubt) for lung, each in pairs)
    return Outcome(State.PRESENT, probability, findings=findings, figures=figures)


def _patch(condition: Condition, lung: Lung, mask: Mask) -> Finding:
    percent = lung.share_percent(mask)
    return OutlinedFinding(
        condition=condition,
        region=Region.LUNG,
        side=lung.side,
        position_lps_mm=lung.grid.position_lps_mm(innermost(mask)),
        measurements={"share_percent": round(percent, 1), "volume_ml": round(lung.volume_ml(mask))},
        zone=lung.zone_of(mask),
        extent=extent_of(percent),
        outline=Outline.of(mask, lung.grid),
    )


def _spot(lung: Lung, spot: Spot) -> Finding:
    return OutlinedFinding(
        condition=Condition.LUNG_OPACITY,
        region=Region.LUNG,
        side=lung.side,
        position_lps_mm=spot.position_lps_mm,
        measurements=spot.axes.figures,
        zone=lung.zone_at(spot.position_lps_mm),
        remark="it is faint, and may be a subsolid nodule" if spot.faint else "it may be a subsolid nodule",
        outline=spot.outline,
    )
