import threading

import pytest

from dicom_cad.imaging.cores import each, meanwhile, second_core


def test_rows_are_shared_out_and_keep_their_order():
    both = threading.Barrier(2, timeout=60)

    def on_both(a, b):
        both.wait()
        return a + b, threading.get_ident()

    with second_core(True):
        sums, threads = zip(*each(on_both, range(6), range(0, 60, 10)), strict=True)
    assert sums == (0, 11, 22, 33, 44, 55) and len(set(threads)) == 2


@pytest.mark.parametrize("is_free", [False, True])
def test_a_busy_helper_holds_nothing_up_and_its_error_is_not_lost(is_free):
    done = threading.Event()
    with second_core(is_free):
        later = meanwhile(lambda: done.wait(60) and each(lambda n: 1 / n, [1, 0]))
        assert each(abs, [-1, -2]) == [1, 2]
        done.set()
        with pytest.raises(ZeroDivisionError):
            later()
