"""Drafting from files, without the node."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryFile

from hl7_out.settings import RisSettings
from monteret.settings import Settings
from monteret.wiring import assemble_pipeline, drafting_bundle, migrated_database
from pipeline.analysis import Analysis
from pipeline.errors import IneligibleError, UsageError
from pipeline.run import skipped
from pipeline.scan.nifti import write_nifti
from pipeline.scan.sources import open_source
from pipeline.segmentation.resampling import mask_on
from pipeline.terms import Region
from pipeline.volume import Scan
from scp_node.destinations import Draft, Pacs, Ris
from scp_node.pacs_settings import PacsSettings

_REPORTS = ("report.json", "report.dcm", "report.hl7")
_MASKS = ("volume.nii.gz", *(f"regions/{each}.nii.gz" for each in Region))


@contextmanager
def analysing(path: Path, settings: Settings) -> Iterator[Analysis]:
    """The analysed files last as long as the block, since they may have come out of a zip."""
    bundle = drafting_bundle(settings)
    with ExitStack() as files:
        try:
            source = files.enter_context(open_source(path))
            with migrated_database(settings) as database:
                pipeline = assemble_pipeline(bundle, database, settings)
                analysis = pipeline.analyse_scan(source) if isinstance(source, Scan) else pipeline.analyse_study(source)
        except IneligibleError as error:
            analysis = skipped(bundle, str(error))
        yield analysis


def clear_outputs(folder: Path, source: Path, *, masks: bool) -> None:
    """Before the analysis, since what an earlier run left would pass for this patient's even if this run fails."""
    try:
        TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UsageError(f"cannot write in {folder}: {error.strerror}") from None
    # With no report beside it, a volume is somebody's scan and no output of ours.
    names = (*_REPORTS, *_MASKS) if masks or (folder / "report.json").exists() else _REPORTS
    for name in names:
        if (folder / name).resolve() == source.resolve() and (masks or name in _REPORTS):
            raise UsageError(f"{source} would be overwritten: give another folder to --out")
    for name in names:
        if (folder / name).resolve() != source.resolve():
            (folder / name).unlink(missing_ok=True)


def write_outputs(analysis: Analysis, folder: Path, settings: Settings, *, masks: bool) -> None:
    (folder / "report.json").write_text(analysis.report.model_dump_json(indent=2) + "\n", encoding="utf-8")
    if analysis.series:
        draft = Draft.issue(analysis.report, analysis.series.files)
        # Nothing is sent: a peer's settings only shape its message.
        pacs = next(iter(settings.pacs), PacsSettings(name="file", host="localhost", port=104, ae_title="PACS"))
        ris = next(iter(settings.ris), RisSettings(name="file", host="localhost", port=2575))
        (folder / "report.dcm").write_bytes(Pacs(pacs, settings.dicom.ae_title).message(draft).payload)
        (folder / "report.hl7").write_bytes(Ris(ris).message(draft).payload)
    if masks and analysis.scan and analysis.anatomy:
        volume, anatomy = analysis.scan.volume, analysis.anatomy
        write_nifti(folder / "volume.nii.gz", volume.hu, volume.grid)
        (folder / "regions").mkdir(exist_ok=True)
        for region, mask in anatomy.regions.items():
            write_nifti(folder / "regions" / f"{region}.nii.gz", mask_on(mask, anatomy.grid, volume.grid), volume.grid)
