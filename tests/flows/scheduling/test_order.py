import pytest
from prefect.client.schemas.actions import FlowCreate

import unsupervised_core as uc
from unsupervised_flows.scheduling.order import Order


def name(path):
    return Order.of(str(path), None, {}).name


def test_a_deployment_is_named_by_its_files_whole_place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert name("a/x/job.toml") == name(tmp_path / "a/x/job.toml") != name("b/x/job.toml")
    here = name("a/x/job.toml")
    monkeypatch.setattr("socket.gethostname", lambda: "elsewhere")
    assert here.startswith("x-job-")
    assert name("a/x/job.toml") != here


@pytest.mark.parametrize("path", ["R&D 100%/<b>?#.toml", "/job.toml", "\udcff/\x1b[2J.toml"])
def test_any_path_gives_a_name_that_prefect_takes(path):
    assert FlowCreate(name=name(path)).name.isprintable()


@pytest.mark.parametrize("given", ["", "a/b", "..", "50%", "x" * 101])
def test_an_unusable_name_is_refused(given):
    with pytest.raises(uc.InputError, match="--name"):
        Order.of("job.toml", given, {})


def test_the_file_is_read_afresh_through_a_link_and_flags_override_it(tmp_path):
    link = tmp_path / "job.toml"
    order = Order.of(str(link), None, {"cron": "@daily"})
    for k in (2, 3):
        (tmp_path / f"{k}.toml").write_text(f'inputs="in"\nout="out"\ncron="@hourly"\nclusters={k}')
        link.unlink(missing_ok=True)
        link.symlink_to(f"{k}.toml")
        assert (order.job().clusters, order.job().cron) == (k, "@daily")
