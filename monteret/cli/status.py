"""`monteret status`."""

import json
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import typer

from monteret.cli.shared import JsonOption, printable, settings_of

if TYPE_CHECKING:
    from scp_node.overview import StudySummary


def status(context: typer.Context, as_json: JsonOption = False) -> None:
    """Show the studies, the outbox and the knowledge base."""
    from monteret.wiring import migrated_database
    from retrieval_db.knowledge import KnowledgeBase
    from scp_node.overview import overview

    settings = settings_of(context)
    with migrated_database(settings) as database:
        node, knowledge = overview(database.engine), KnowledgeBase(database.engine).status()
    serving = knowledge.active
    if as_json:
        summary = serving and {"version": serving.id, "built_in": serving.built_in, "entries": knowledge.entries}
        print(json.dumps(node.model_dump(mode="json") | {"knowledge_base": summary}, indent=2))
        return
    print(f"Data folder: {settings.data_dir}")
    if serving:
        print(f"Knowledge base: version {serving.id}, {knowledge.entries} {'built-in ' * serving.built_in}texts")
    else:
        print("Knowledge base: empty until the first draft")
    print(f"Studies: {_counts(node.studies)}")
    for destination, counts in node.outbox.items():
        print(f"Outbox {destination}: {_counts(counts)}")
    for study in node.recent:
        print("", *map(printable, _describe(study)), sep="\n")


def _counts(counts: Mapping[Any, int]) -> str:
    return ", ".join(f"{count} {state}" for state, count in counts.items() if count) or "none"


def _describe(study: "StudySummary") -> Iterator[str]:
    yield f"Study {study.id} is {study.state}{_because(study.reason)}"
    received = f"{study.received_at.astimezone():%Y-%m-%d %H:%M}"
    yield f"  {study.study_uid}, accession {study.accession or 'none'}, {study.instances} instances, {received}"
    for note in study.passed_over:
        yield f"  passed over {note.description or note.series_uid!r}: {note.reason}"
    for delivery in study.deliveries:
        what = "draft" if delivery.kind == "report" else f"{delivery.kind.label} of draft"
        yield f"  {what} {delivery.version} to {delivery.destination} is {delivery.state}{_because(delivery.reason)}"


def _because(reason: str | None) -> str:
    return f": {reason}" if reason else ""
