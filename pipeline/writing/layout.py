"""The whole draft: a notice, anything urgent, the regions, what was not assessed, and the limits."""

from collections.abc import Iterator, Mapping

from pipeline.evidence import Evidence
from pipeline.report import BundleName, Section
from pipeline.terms import Condition, Coverage, Region, State
from pipeline.writing.facts import assessed, names_of, standing
from pipeline.writing.frames import listed
from pipeline.writing.names import NAMES

HEADINGS = {
    Region.LUNG: "Lungs",
    Region.TRACHEA_BRONCHI: "Trachea and bronchi",
    Region.PLEURA: "Pleura",
    Region.HEART: "Heart",
    Region.MEDIASTINUM: "Mediastinum",
    Region.ESOPHAGUS: "Esophagus",
    Region.THYROID: "Thyroid",
    Region.BREAST: "Breasts",
    Region.ABDOMEN: "Abdomen",
    Region.BONE: "Bones",
}
"""In the order of a chest report."""


def lay_out(
    texts: Mapping[Region, str], settled: Evidence, bundle: BundleName, caveat: str | None = None
) -> tuple[Section, ...]:
    notice = f"UNREVIEWED AI DRAFT by MonteRET, bundle {bundle}. A radiologist must check it against the images."
    regions = sorted((region for region in HEADINGS if texts.get(region)), key=lambda each: _urgency(settled, each))
    gaps = " ".join(_not_assessed(settled))
    return (
        Section(kind="notice", text=_line(f"{notice} {caveat or ''}")),
        *([Section(kind="alert", text=_line(f"URGENT: {' '.join(settled.alerts)}"))] if settled.alerts else []),
        *(
            Section(kind="region", region=region, text=_line(_headed(settled, region, texts[region])))
            for region in regions
        ),
        *([Section(kind="limits", text=_line(f"Not assessed: {gaps}"))] if gaps else []),
        Section(kind="limits", text=_line(f"Limits: {' '.join(_limits(settled))}")),
    )


def _urgency(settled: Evidence, region: Region) -> int:
    return min((list(State).index(each.state) for each in assessed(settled, region).values()), default=len(State))


def _headed(settled: Evidence, region: Region, text: str) -> str:
    heading = HEADINGS[region] + (" (partly in view)" if settled.coverage.get(region) is Coverage.PARTIAL else "")
    return f"{heading.upper() if text.isupper() else heading}: {text}"


def _not_assessed(settled: Evidence) -> Iterator[str]:
    anywhere = {condition for region in Region for condition in assessed(settled, region)}
    by_reason: dict[str, list[str]] = {}
    explained = set()
    for region in HEADINGS:
        for each in standing(settled, region):
            if each.state is State.NOT_ASSESSED and each.reason:
                # Where another region did assess it, the gap is this region's alone.
                where = f" ({HEADINGS[region].lower()})" if each.condition in anywhere else ""
                by_reason.setdefault(each.reason, []).append(names_of(each)[0].text + where)
                explained.add(each.condition)
    # Whole sentences: a bare list of conditions, cut from its heading by a RIS or a labeller, reads as findings.
    for reason, names in by_reason.items():
        yield f"The scan was not evaluated for {listed(list(dict.fromkeys(names)), 'or')}, because {reason}."
    if rest := [NAMES[each][0].text for each in Condition if each not in anywhere | explained]:
        yield f"{'It' if by_reason else 'The scan'} was not evaluated for {listed(rest, 'or')}."

    out_of_view = [HEADINGS[each].lower() for each in HEADINGS if settled.coverage.get(each) is Coverage.OUT_OF_VIEW]
    # Finding a rod does not examine the bones.
    examined = {region for region in Region if assessed(settled, region).keys() - {Condition.MEDICAL_MATERIAL}}
    silent = [HEADINGS[region].lower() for region in HEADINGS if region not in examined]
    if not_examined := [name for name in silent if name not in out_of_view]:
        for_metal = any(assessed(settled, region) for region in HEADINGS.keys() - examined)
        yield f"Regions not {'otherwise ' * for_metal}examined: {', '.join(not_examined)}."
    if out_of_view:
        yield f"Out of view: {', '.join(out_of_view)}."


def _limits(settled: Evidence) -> Iterator[str]:
    # This scan's own come first, since the rest is the same in every draft.
    yield from dict.fromkeys(settled.limitations)
    yield "Prior studies were not compared."
    if any("pneumothorax" in alert for alert in settled.alerts):
        yield "Pulmonary embolism, aortic dissection and fracture were not looked for."
    else:
        yield "Pulmonary embolism, aortic dissection, fracture and pneumothorax were not looked for."


def _line(text: str) -> str:
    return " ".join(text.split())
