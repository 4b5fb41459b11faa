from dataclasses import FrozenInstanceError

import pytest

from unsupervised_core.sizes import SIZES, Sizes


def test_overrides_nest_and_end_with_their_block():
    with SIZES.override(segment_rows=3, bucket_rows=4):
        with SIZES.override(segment_rows=5):
            assert (SIZES.segment_rows, SIZES.bucket_rows) == (5, 4)
        assert SIZES.segment_rows == 3
    assert Sizes() == SIZES


def test_a_misspelled_size_and_a_plain_assignment_are_refused():
    with pytest.raises(TypeError, match="segment_row"), SIZES.override(segment_row=3):
        pass
    with pytest.raises(FrozenInstanceError):
        SIZES.segment_rows = 3
