import numpy as np
import pytest
from scipy import sparse

from unsupervised_core.errors import InputError

X = np.arange(24, dtype=np.float32).reshape(4, 6) / 4


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("given", [X, np.asfortranarray(X.reshape(4, 2, 3)), X.astype(">f8")])
def test_one_packed_array_reads_as_the_plain_one(read, tmp_path, set_sizes, save, given):
    set_sizes(batch_rows=3)
    np.save(tmp_path / "a.npy", X)
    save(tmp_path / "a.npz", given)
    got = read(tmp_path / "a.npz")
    assert (got["content"], got["hash"]) == (X.tolist(), read(tmp_path / "a.npy")["hash"])


def test_arrays_as_long_as_the_vectors_are_columns_and_a_pickle_is_not_loaded(read, tmp_path):
    ids, others = ["007", "7", "é", "1e5"], {"classes": ["a", "b"], "notes": [{}] * 4, "version": 2}
    np.savez(tmp_path / "a.npz", ids=ids, embeddings=X, y=[1, 0, 0, 1], **others)
    got = read(tmp_path / "a.npz", id_column="ids")
    assert (got["id"], got["content"], got["input.y"]) == (ids, X.tolist(), [1, 0, 0, 1])
    assert 'passed over the array(s) "classes", "notes" and "version"' in got.notes


@pytest.mark.parametrize("rows", [3, 4])
def test_two_arrays_of_vectors_get_a_question(read, tmp_path, rows):
    np.savez(tmp_path / "a.npz", train=X, test=X[:rows] + 1)
    with pytest.raises(InputError, match=r'"train" and "test".*--vector-column'):
        read(tmp_path / "a.npz")
    assert read(tmp_path / "a.npz", vector_column="test")["content"] == (X[:rows] + 1).tolist()


def test_a_sparse_matrix_is_not_taken_for_its_parts(read, tmp_path):
    sparse.save_npz(tmp_path / "a.npz", sparse.csr_array(X))
    with pytest.raises(InputError, match="sparse matrix"):
        read(tmp_path / "a.npz")
