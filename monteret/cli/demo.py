"""`monteret demo`."""

from pathlib import Path
from typing import Annotated

import typer

from monteret.cli.shared import BundleOption, make_folder, settings_of, treat_sigterm_as_ctrl_c
from monteret.exits import ExitCode


def demo(
    context: typer.Context,
    path: Annotated[
        Path | None, typer.Argument(help="A folder of DICOM files, or a zip of one. Default: a simulated chest CT.")
    ] = None,
    bundle: BundleOption = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where to keep the SR and the ORU. Default: a new temporary folder."),
    ] = None,
    evidence: Annotated[
        bool, typer.Option("--evidence", help="Also send the measurements, key images, SEG and coded findings.")
    ] = False,
    keep: Annotated[bool, typer.Option("--keep", help="Leave the node and its console running, until Ctrl-C.")] = False,
) -> None:
    """Run the whole loop on this machine: a node, a stand-in PACS and RIS, and one study."""
    from monteret.demo.loop import run_demo

    model = settings_of(context).with_bundle(bundle).model
    if out:
        make_folder(out)
    treat_sigterm_as_ctrl_c()
    if not run_demo(path, model, out, evidence=evidence, keep=keep):
        raise typer.Exit(ExitCode.NO_ELIGIBLE_SERIES)
