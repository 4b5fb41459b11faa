from unsupervised_core.types import no_progress
from unsupervised_flows import artifacts


def test_quick_rounds_of_a_step_are_drawn_once_and_slow_ones_are_shown(monkeypatch):
    drawn, now = [], [100.0]
    monkeypatch.setattr(artifacts.time, "monotonic", lambda: now[0])
    monkeypatch.setattr(artifacts, "create_progress_artifact", lambda it, **_: drawn.append(it))
    monkeypatch.setattr(artifacts, "update_progress_artifact", lambda _, it, __: drawn.append(it))
    progress = artifacts.ProgressArtifacts(no_progress)

    for done in [0, 1, 2] * 3:
        progress("Inspecting", done, 2)
    assert drawn == [0, 100]

    now[0] += artifacts.UPDATE_SECONDS
    for done in (1, 2):
        progress("Inspecting", done, 2)
    assert drawn == [0, 100, 50, 100]
