import numpy as np
from simulated import run


def test_a_reversal_and_a_scan_find_the_first_set_bit():
    body = """
        mul.wide.u32 %d0, thread, 4; add.u64 %d1, x, %d0; add.u64 %d2, y, %d0;
        ld.u32 %r0, [%d1]; brev.b32 %r1, %r0; bfind.shiftamt.u32 %r2, %r1;
        st.u32 [%d1], %r1; st.u32 [%d2], %r2;
    """
    x, y = np.array([1, 0b1011000, 2**31, 0], np.uint32), np.zeros(4, np.int32)
    run(body, threads=4, x=x, y=y)
    assert x.tolist() == [2**31, 0b0001101 << 25, 1, 0]
    assert y.tolist() == [0, 3, 31, -1]
