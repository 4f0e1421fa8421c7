import numpy as np
from simulated import run


def test_blocks_that_run_together_have_sms_of_their_own_and_later_ones_reuse_them():
    body = """
        mov.u32 %r0, %ctaid.x; mul.wide.u32 %d0, %r0, 4; add.u64 %d0, x, %d0;
        mov.u32 %r1, %smid; st.u32 [%d0], %r1;
    """
    x = np.full(12, -1, np.int32)
    run(body, blocks=12, cluster=2, x=x)
    assert sorted(x[:4]) == [0, 1, 2, 3]
    assert set(x[4:]) <= {0, 1, 2, 3}
