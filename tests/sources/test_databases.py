import os
import shutil
import socket
import sqlite3
import struct
import subprocess
import sys
import tempfile
from contextlib import closing
from urllib.parse import quote

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unsupervised_core as uc
from tests.needs import program
from tests.samples import by_id
from unsupervised_core import extras, sources
from unsupervised_core.sources import databases

PASSWORD = "ZEBRA@/?a=OKAPI#["
TICKETS = """
create table tickets (id integer primary key, price real, note text);
insert into tickets values (1, 1.5, 'a'), (2, 2.5, null), (3, 40, 'c'), (4, 41.5, 'd');
"""
ALL = "select * from tickets order by id"


@pytest.fixture
def sqlite(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "a shop?.db")) as database:
        database.executescript(TICKETS)
    return f"sqlite:///{path}"


@pytest.fixture(scope="module")
def postgres():
    """The address of a server that asks for a password, which is in it as people paste one."""
    with tempfile.TemporaryDirectory() as home, socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
        free.close()
        as_user = {} if os.geteuid() else {"user": "nobody"}  # It refuses root.
        if as_user:
            shutil.chown(home, "nobody")

        def call(name, *words, **options):
            options |= {"cwd": home, "check": True, "stdout": subprocess.DEVNULL}
            subprocess.run([program(name), *words], **options, **as_user)

        with open(f"{home}/password", "w") as file:  # noqa: PTH123
            file.write(PASSWORD)
        login = ["-U", "ann", "--pwfile", "password", "--auth", "scram-sha-256"]
        call("initdb", *login, "--no-sync", "-E", "UTF8", "db")
        call("pg_ctl", "start", "-D", "db", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k '' -F")
        try:
            place = f"@127.0.0.1:{port}/postgres"
            call("psql", f"postgresql://ann:{quote(PASSWORD, safe='')}{place}", "-c", TICKETS)
            yield f"postgresql://ann:{PASSWORD}{place}"
        finally:
            call("pg_ctl", "stop", "-D", "db", "-m", "immediate")


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def database(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("end", ["", " ; ", " -- all of them"])
def test_a_query_gives_its_rows(database, read, end):
    got = read(database, query=ALL + end, columns="price")
    assert (got["id"], got["input.price"]) == (list("1234"), [1.5, 2.5, 40, 41.5])
    assert got["input.note"] == ["a", None, "c", "d"]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (None, "is a database. Choose rows"),
        ("select * from other", "cannot be read: .*other"),
        ("select * from tickets where id < 0", "no data rows"),
        ("delete from tickets returning *", "read.?only"),
    ],
)
def test_a_wrong_query_is_explained_and_changes_nothing(database, read, query, message):
    with pytest.raises(uc.InputError, match=message):
        read(database, query=query)
    assert len(read(database, query=ALL).items) == 4


def test_the_sample_of_an_endless_query_ends(database, job_for, set_sizes):
    set_sizes(column_sample_bytes=1000)
    query = "with recursive t(n) as (select 1 union all select n + 1 from t) select n, {} from t"
    job = job_for(database, query=query.format(f"'{'some words ' * 99}' || n as text"))
    assert sources.detect(sources.open_inputs(job), job).kind == "text"


def test_a_sqlite_file_may_be_named_by_its_path_or_from_a_job_file(sqlite, read, write):
    path = sqlite.removeprefix("sqlite:///")
    assert len(read(path, query=ALL).items) == 4
    with pytest.raises(uc.InputError, match="choose its rows with --query"):
        read(path)
    with pytest.raises(uc.InputError, match="--query needs a database"):
        read(write("a.csv", "x\n1\n"), query=ALL)
    with pytest.raises(uc.InputError, match="does not exist"):
        read(f"{sqlite}2", query=ALL)
    job_file = write("job.toml", 'inputs = "sqlite:///a shop?.db"\nout = "store"')
    assert uc.Job.from_file(job_file).inputs == (sqlite,)


def test_sqlite_cells_of_any_type_are_read(sqlite, read):
    query = "select id, price, iif(id = 1, 'none', id) as mixed, cast(x'61ff' as text) as odd"
    got = read(sqlite, query=f"{query} from tickets", columns="price")
    assert (got["input.mixed"], got["input.odd"][0]) == (["none", "2", "3", "4"], "a\ufffd")


@pytest.mark.slow
def test_the_types_of_postgresql_are_read_as_people_see_them(postgres, read):
    query = """
        select md5(id::text)::uuid as id, array[price, id]::real[] as vector, 1.25 as amount,
            '{"a": 1}'::jsonb as more, date '2024-01-31' as day, interval '90 seconds' as wait
        from tickets order by tickets.id
    """
    first = read(postgres, query=query).items.to_pylist()[0]
    assert (first["id"], first["content"]) == ("c4ca4238-a0b9-2382-0dcc-509a6f75849b", [1.5, 1])
    shown = [str(first[f"input.{it}"]) for it in ("amount", "more", "day", "wait")]
    assert shown == ["1.25", '{"a": 1}', "2024-01-31", "90.0"]


def test_a_vector_of_pgvector_is_decoded():
    sent = pa.array([struct.pack(">hhff", 2, 0, 1.5, -2), None])
    column = pa.ExtensionArray.from_storage(pa.opaque(pa.binary(), "vector", "PostgreSQL"), sent)
    assert databases._decoded(column).to_pylist() == [[1.5, -2], None]


def test_a_night_embeds_what_changed_and_the_store_has_no_password(postgres, run, tmp_path, capfd):
    job = {"neighbors": 0, "columns": "price", "features": "none"}
    run(postgres, query="select id, price from tickets where note is distinct from 'OKAPI'", **job)
    results = run(postgres, query="select id, least(price, 41) as price from tickets", **job)
    assert by_id(results, "features", "vector") == {"1": [1.5], "2": [2.5], "3": [40], "4": [41]}
    assert results.status()["rows_embedded"] == 1
    with pytest.raises(uc.InputError, match="password authentication failed") as caught:
        run(postgres.replace("#[", ""), query=ALL, **job)
    stored = [it.read_bytes() for it in (tmp_path / "store").rglob("*") if it.is_file()]
    for text in (*stored, str(caught.value).encode(), "".join(capfd.readouterr()).encode()):
        assert b"ZEBRA" not in text
        assert b"OKAPI" not in text


@given(st.text("@/?=:#&[]%, a1", max_size=8), st.booleans())
def test_no_password_is_recorded_whatever_marks_it_holds(marks, is_setting):
    password = f"ZEBRA{marks}OKAPI"
    place = "127.0.0.1:5432/shop"
    address = f"{place}?password={password}" if is_setting else f"ann:{password}@{place}"
    job = uc.Job(inputs=f"postgresql://{address}", out="store")
    assert job.recorded()["inputs"] == list(job.for_workers().inputs) == [f"postgresql://{place}"]


def test_without_the_driver_the_error_gives_the_install_command(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "adbc_driver_postgresql.dbapi", None)
    with pytest.raises(uc.InputError) as caught:
        read("postgresql://127.0.0.1:0/shop", query=ALL)
    assert str(caught.value).endswith(extras.install_command("postgres"))
