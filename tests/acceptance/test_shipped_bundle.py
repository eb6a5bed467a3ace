from pipeline.bundles import shipped
from tests.support.small_studies import write_study


def test_simulated_is_small_and_runs_the_neural_path_with_no_training(site):
    assert sum(file.stat().st_size for file in shipped()["simulated"].iterdir()) <= 15_000_000
    files = write_study(1, site.folder / "study")
    result = site.run("report", files[0].parent, "--bundle", "simulated", MONTERET_AGENTS__BACKEND="rules")
    assert result.returncode == 0, result.stderr
    assert all(words in result.stdout for words in ("only simulated scans", "comes from a classifier", "Esophagus:"))
