from pipeline.report import BundleName
from pipeline.terms import Condition, Coverage, Region, State
from pipeline.writing.compose import compose
from pipeline.writing.layout import lay_out
from tests.support.evidence import effusion, evidence_of, measured, neural, nodule

BUNDLE = BundleName(name="starter", version="1.2")


def lines(evidence, caveat=None):
    return [section.text for section in lay_out(compose(evidence), evidence, BUNDLE, caveat)]


def test_the_notice_comes_first_with_the_bundle_and_its_caveat():
    notice = lines(measured(), "It was trained on\nsimulated scans.")[0]
    assert notice.startswith("UNREVIEWED AI DRAFT")
    assert "starter 1.2" in notice
    assert notice.endswith("It was trained on simulated scans.")


def test_abnormal_regions_come_before_doubtful_and_normal_ones():
    evidence = measured(effusion(), uncertain={Condition.CARDIOMEGALY: "the ratio is borderline"})
    sections = lay_out(compose(evidence), evidence, BUNDLE)
    assert [each.kind for each in sections] == ["notice", "region", "region", "region", "limits", "limits"]
    assert [each.region for each in sections[1:4]] == [Region.PLEURA, Region.HEART, Region.LUNG]
    assert sections[1].text.startswith("Pleura: There is")


def test_one_line_holds_all_that_was_not_assessed():
    reason = "the slices are too thick"
    evidence = measured(
        not_assessed={Condition.LUNG_NODULE: reason, Condition.EMPHYSEMA: reason},
        coverage={Region.THYROID: Coverage.OUT_OF_VIEW},
    )
    assert lines(evidence)[-2] == (
        f"Not assessed: The scan was not evaluated for pulmonary nodule or emphysema, because {reason}. "
        "It was not evaluated for medical hardware, arterial wall calcification, pericardial effusion, "
        "coronary artery calcification, hiatal hernia, lymphadenopathy, atelectasis, pulmonary scarring, "
        "mosaic attenuation, peribronchial thickening, bronchiectasis or interlobular septal thickening. "
        "Regions not examined: trachea and bronchi, mediastinum, esophagus, breasts, abdomen, bones. "
        "Out of view: thyroid."
    )


def test_the_limits_lead_with_this_scans_own():
    evidence = measured(limitations=("The images are lossy.",), coverage={Region.LUNG: Coverage.PARTIAL})
    assert lines(evidence)[1].startswith("Lungs (partly in view): ")
    assert lines(evidence)[-1] == (
        "Limits: The images are lossy. Prior studies were not compared. "
        "Pulmonary embolism, aortic dissection, fracture and pneumothorax were not looked for."
    )


def test_a_region_that_was_not_examined_is_named_once():
    text = " ".join(lines(measured(coverage={Region.ABDOMEN: Coverage.PARTIAL})))
    assert text.count("abdomen") == 1


def test_a_heading_follows_its_text_into_upper_case():
    sections = lay_out({Region.PLEURA: "NO PLEURAL EFFUSION."}, measured(), BUNDLE)
    assert sections[1].text == "PLEURA: NO PLEURAL EFFUSION."


def test_a_scan_with_nothing_assessed_does_not_look_normal():
    _, gaps, _ = lines(evidence_of())
    assert "pleural effusion" in gaps
    assert "Regions not examined: lungs" in gaps


def test_the_gap_line_goes_when_there_is_no_gap():
    evidence = evidence_of(*(neural(each, State.ABSENT, region=region) for region in Region for each in Condition))
    assert not any(line.startswith("Not assessed") for line in lines(evidence))


def test_a_labeller_finds_only_the_findings_in_the_whole_draft(reader):
    text = "\n".join(lines(measured(nodule(25), effusion(), not_assessed={Condition.EMPHYSEMA: "of motion"})))
    assert reader.conditions(text) == {Condition.LUNG_NODULE, Condition.PLEURAL_EFFUSION}
    assert text.isascii()


def test_a_drafted_mass_is_labelled_as_a_radiologists_mass_is(reader):
    text = "\n".join(lines(measured(nodule(45))))
    assert "mass" in text
    assert reader.conditions(text) == reader.conditions("Spiculated 4.5 cm right upper lobe mass.") == set()


def test_what_is_urgent_follows_the_notice_and_is_not_said_to_be_unsought():
    _, alert, *_, limits = lines(measured(alerts=("Possible left pneumothorax.",)))
    assert (alert, "pneumothorax" in limits) == ("URGENT: Possible left pneumothorax.", False)
