import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from unsupervised_core.errors import InputError

ODD = {"cp1252": "Köln à midi", "utf-16": "Łódź", "utf-16-le": "Bern", "shift_jis": "東京の店"}


@pytest.mark.parametrize("encoding", ODD)
@pytest.mark.parametrize(
    ("suffix", "form"), [("csv", "text\n{}\n"), ("jsonl", '{{"text": "{}"}}\n')]
)
def test_the_advice_for_one_odd_file_garbles_no_other(read, write, encoding, suffix, form):
    write(f"in/a.{suffix}", form.format("Zürich"))
    write(f"in/b.{suffix}", form.format("Oslo"))
    odd = write(f"in/c.{suffix}", form.format(ODD[encoding]).encode(encoding))
    with pytest.raises(InputError, match=rf"c\.{suffix} .*--encoding"):
        read(odd.parent)
    assert read(odd.parent, encoding=encoding)["content"] == ["Zürich", "Oslo", ODD[encoding]]


@pytest.mark.parametrize("encoding", [*ODD, "iso2022_jp"])
def test_each_document_is_read_in_its_own_encoding(read, write, encoding):
    text = ODD.get(encoding, "東京")
    write("in/a.txt", "Zürich")
    folder = write("in/b.txt", text.encode(encoding)).parent
    assert read(folder, encoding=encoding)["content"] == ["Zürich", text]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    lines=st.lists(st.text("abé", min_size=1, max_size=5), min_size=1, max_size=20),
    written=st.sampled_from(["utf-8", "cp1252"]),
)
def test_the_encoding_may_show_in_any_block(read, write, set_sizes, lines, written):
    set_sizes(decode_block_bytes=12)
    path = write("a.txt", "\n".join(lines).encode(written))
    assert read(path, encoding="cp1252", features="minilm")["content"] == lines


def test_a_file_cut_within_a_character_is_not_blamed_on_its_encoding(read, write):
    with pytest.raises(InputError, match="cut off") as raised:
        read(write("a.csv", "text\nZürich\nKö".encode()[:-1]))
    assert "--encoding" not in str(raised.value)
