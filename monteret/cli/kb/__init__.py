"""`monteret kb`."""

import typer

from monteret.cli.kb.building import learn, load_files, reembed
from monteret.cli.kb.search import search
from monteret.cli.kb.status import status
from monteret.cli.kb.upkeep import erase, prune, rollback

kb = typer.Typer(
    name="kb",
    help="Build and inspect the knowledge base, whose reports lend the drafts their wording.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
kb.command("rebuild", help="Replace the knowledge base with the reports in these files.")(load_files)
kb.command("add", help="Add the reports in these files. Those that are stored already are skipped.")(load_files)
for command in (learn, reembed, status, search, rollback, erase, prune):
    kb.command()(command)
