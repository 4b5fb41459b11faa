from threading import Barrier, get_ident

import pytest

from unsupervised_core.numerics.threads import parallel_map, threads


def test_pieces_run_side_by_side_and_come_back_in_order():
    meeting = Barrier(3, timeout=30)

    def meet(piece):
        meeting.wait()
        return piece * 2

    with threads(3):
        assert parallel_map(meet, range(6)) == [0, 2, 4, 6, 8, 10]


def test_only_the_caller_s_thread_works_unless_more_are_granted():
    assert set(parallel_map(lambda _: get_ident(), range(50))) == {get_ident()}


def test_a_step_may_call_parallel_map_itself():
    with threads(2):
        assert parallel_map(lambda n: sum(parallel_map(abs, range(n))), [3, 4, 5]) == [3, 6, 10]


def test_an_error_in_any_piece_reaches_the_caller():
    with threads(3), pytest.raises(ZeroDivisionError):
        parallel_map(lambda n: 1 / (n - 40), range(50))
