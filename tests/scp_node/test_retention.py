import os

import pytest
from sqlalchemy import func, select, update

from scp_node.actions.studies import reprocess
from scp_node.retention import BACKUP_LOCK, Retention
from scp_node.schema import DeliveryState, StudyState, deliveries, studies
from scp_node.settings import StorageSettings
from tests.support.instances import store


@pytest.fixture
def done(node):
    node.draft()
    node.deliver_due()
    return node


def sweep(node, **settings):
    """Returns how many files are left."""
    Retention(node.engine, node.intake.spool, StorageSettings(**{"min_free_gb": 0} | settings)).sweep()
    return len([*node.intake.spool.root.rglob("*.*")])


def test_images_then_records_then_the_trail_go_in_their_time(done):
    kept = {"images_days": 1, "records_days": 2, "audit_days": 3}
    assert sweep(done, **kept) == 1
    done.let_pass(hours=25)
    assert (sweep(done, **kept), done.study.instances, done.states) == (0, 0, ["delivered"])
    done.let_pass(days=1)
    sweep(done, **kept)
    assert (done.studies, done.trail) == ((), ["received", "drafted", "sent", "purged", "purged"])
    done.let_pass(days=1)
    sweep(done, **kept)
    assert done.trail == ["purged", "purged"]


def test_nothing_unfinished_or_undelivered_goes_however_old_or_full_the_disk(done):
    done.let_pass(days=1000)
    pressed = {"images_days": 1, "records_days": 1, "min_free_gb": 1e9}
    for state in set(StudyState) - {"drafted", "skipped", "retracted"}:
        done.execute(update(studies).values(state=state))
        assert sweep(done, **pressed) == 1, state
    done.execute(update(studies).values(state="drafted"))
    for state in set(DeliveryState) - {"delivered", "cancelled", "shadow", "staged"}:
        done.execute(update(deliveries).values(state=state))
        assert sweep(done, **pressed) == 1, state
    done.execute(update(deliveries).values(state="delivered"))
    assert sweep(done, **pressed) == 0


def test_a_filling_disk_takes_images_early_but_not_the_latest(done):
    assert sweep(done, min_free_gb=1e9) == 1
    done.let_pass(hours=2)
    assert (sweep(done), sweep(done, min_free_gb=1e9)) == (1, 0)


def test_nothing_goes_during_a_backup(done):
    done.let_pass(days=31)
    with done.engine.begin() as backup:
        backup.execute(select(func.pg_advisory_xact_lock(BACKUP_LOCK)))
        assert sweep(done) == 1
    assert sweep(done) == 0


def test_a_study_that_comes_back_as_a_prior_gets_no_second_draft_unless_asked(done):
    done.let_pass(days=31)
    sweep(done)
    done.receive(SOPInstanceUID="2.25.4")
    done.draft()
    assert (done.study.state, done.states) == ("drafted", ["delivered"])
    done.act(reprocess, 1, "admin")
    done.draft()
    assert done.states == ["delivered", "pending"]


def test_a_purged_study_that_had_no_draft_starts_afresh(node):
    node.receive(PatientAge="001Y")
    node.draft()
    node.let_pass(days=31)
    sweep(node)
    for uid in ("2.25.4", "2.25.5"):
        node.receive(SOPInstanceUID=uid)
        node.draft()
    assert [each.version for each in node.study.deliveries] == [1, 2]


def test_an_instance_that_a_purge_overtakes_is_not_acknowledged(done, monkeypatch):
    keep = type(done.intake.spool).keep

    def overtaken(*arguments, **options):
        name = keep(*arguments, **options)
        sweep(done)
        return name

    done.let_pass(days=31)
    monkeypatch.setattr(type(done.intake.spool), "keep", overtaken)
    with pytest.raises(OSError, match="being purged"):
        store(done.intake, SOPInstanceUID="2.25.4")


def test_only_an_abandoned_part_of_an_instance_is_swept(node):
    with node.intake.spool.receiving([b"old"]) as old, node.intake.spool.receiving([b"new"]) as new:
        os.utime(old.path, (0, 0))
        sweep(node)
        assert (old.path.exists(), new.path.exists()) == (False, True)
