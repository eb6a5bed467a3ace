"""Which facts share a sentence: both sides of one process, a crowd of small nodules, and negatives of one reach."""

from collections.abc import Sequence
from dataclasses import replace

from pipeline.terms import Condition, Side, State
from pipeline.writing.facts import Fact, whole
from pipeline.writing.frames import brackets, listed, zone_name

LONGEST_LIST = 3
NODULES_TOLD_SINGLY = 3
MOST_SIZES_LISTED = 6


def summed_up(facts: Sequence[Fact]) -> list[Fact]:
    """The facts in their order, with each summary in place of its parts."""
    summaries: dict[Fact, Fact] = {}
    for condition in dict.fromkeys(fact.condition for fact in facts):
        alike = [fact for fact in facts if fact.condition is condition]
        if summary := _further_nodules(alike) if condition is Condition.LUNG_NODULE else _both_sides(alike):
            summaries |= dict.fromkeys(summary.parts, summary)
    return list(dict.fromkeys(summaries.get(fact, fact) for fact in facts))


def by_sentence(facts: Sequence[Fact]) -> list[list[Fact]]:
    """One sentence for each fact, except that negatives of the same reach make short lists."""
    groups: list[list[Fact]] = []
    begun: dict[str, list[Fact]] = {}
    for fact in facts:
        reach = fact.reach
        if fact.state is not State.ABSENT or fact.condition is Condition.CARDIOMEGALY:
            groups.append([fact])
        elif reach in begun and len(begun[reach]) < LONGEST_LIST:
            begun[reach].append(fact)
        else:
            begun[reach] = [fact]
            groups.append(begun[reach])
    return groups


def _both_sides(facts: Sequence[Fact]) -> Fact | None:
    facts = [fact for fact in facts if fact.length != "diameter_mm"]
    if (
        len(facts) != 2
        or {fact.side for fact in facts} != {Side.LEFT, Side.RIGHT}
        or facts[0].state is not facts[1].state
    ):
        return None
    if all(list(fact.figures) == ["share_percent"] for fact in facts):
        same_zone = facts[0].zone is facts[1].zone
        shares = [
            f"{fact.figures['share_percent']} of the {fact.side} lung"
            + (f", mainly its {zone_name(fact.zone)}" if fact.zone and not same_zone else "")
            for fact in facts
        ]
        return _summary(facts, {"summary": (" and " if same_zone else "; ").join(shares)})
    if all(fact.condition is Condition.PLEURAL_EFFUSION and fact.grade and fact.figures for fact in facts):
        sides = " and ".join(f"{fact.grade} on the {fact.side} {brackets(fact)}" for fact in facts)
        return _summary(facts, {"sides": sides}, graded=False)
    return None


def _further_nodules(facts: Sequence[Fact]) -> Fact | None:
    plain = (fact for fact in facts[NODULES_TOLD_SINGLY:] if fact.state is facts[0].state and not fact.reason)
    rest = [fact for fact in plain if fact.length and fact.side and not fact.is_mass]
    if len(rest) < 2:
        return None
    sizes_mm: dict[Side | None, list[int]] = {}
    for fact in rest:
        if fact.finding:
            sizes_mm.setdefault(fact.side, []).append(whole(fact.finding.measurements["diameter_mm"]))
    texts = [_sizes(sizes) + (f" on the {side}" if len(sizes_mm) > 1 else "") for side, sizes in sizes_mm.items()]
    return _summary(rest, {"summary": "; ".join(texts)})


def _sizes(sizes_mm: Sequence[int]) -> str:
    if len(sizes_mm) <= MOST_SIZES_LISTED:
        return f"{listed([str(size) for size in sizes_mm], 'and')} mm"
    return f"{len(sizes_mm)} of {' to '.join(map(str, sorted({min(sizes_mm), max(sizes_mm)})))} mm"


def _summary(facts: Sequence[Fact], figures: dict[str, str], *, graded: bool = True) -> Fact:
    """It keeps the side, zone and grade only where all of its parts share them."""
    findings = [fact.finding for fact in facts if fact.finding]
    first = findings[0]
    shared: dict[str, object] = {
        "side": first.side if all(each.side is first.side for each in findings) else Side.BILATERAL,
        "zone": first.zone if all(each.zone is first.zone for each in findings) else None,
        "extent": first.extent if graded and all(each.extent is first.extent for each in findings) else None,
        "measurements": {},
    }
    return replace(facts[0], figures=figures, finding=first.model_copy(update=shared), parts=tuple(facts))
