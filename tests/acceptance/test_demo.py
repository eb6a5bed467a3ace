import re
from pathlib import Path

from pydicom import dcmread
from pydicom.uid import BasicTextSRStorage

from training.simulation.case import demo_case


def test_the_demo_delivers_what_was_drawn_and_ignores_the_sites_peers(bare_site):
    bare_site.configure(database={"url": "postgresql:///never_used"})
    result = bare_site.run("demo", "--out", "kept", "--evidence")

    assert result.returncode == 0, result.stderr
    sr, oru = (bare_site.folder / Path(found) for found in re.findall(r"delivered to the \w+: (.+)", result.stdout))
    assert dcmread(sr).SOPClassUID == BasicTextSRStorage
    assert sorted(dcmread(file).Modality for file in sr.parent.iterdir()) == ["OT", "OT", "SEG", "SR", "SR"]
    assert b"|CE|60046008^Pleural effusion^SCT|" in oru.read_bytes()
    assert oru.read_bytes().startswith(b"MSH|")
    sentences = re.split(r"\.\s", result.stdout.lower())
    for finding in demo_case().findings:
        noun = finding.condition.label.split()[-1]
        assert any(noun in sentence and finding.side in sentence for sentence in sentences), result.stdout
    assert not bare_site.data_dir.exists()


def test_a_head_ct_is_skipped_with_its_reason(bare_site, ct):
    result = bare_site.run("demo", ct / "head-tilted", "--out", "kept")
    assert (result.returncode, result.stdout) == (3, "")
    assert result.stderr.splitlines()[-1].startswith("skipped: no eligible chest CT series")
