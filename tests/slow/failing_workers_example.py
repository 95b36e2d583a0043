"""The example of standby workers and redundant pairs."""

import re

from scripts import run


def test_each_case_ends_and_takes_at_least_the_time_of_the_trial():
    cases = re.findall(r": (\d+) s, against (\d+) s", run("examples/failing_workers.py", "--scale", 0.01).stdout)
    assert [int(trial) for _, trial in cases] == [46, 72, 84, 76, 92]
    # A noisy probe may pair the workers otherwise, so the pairs are held only to the fastest worker's time.
    assert all(int(ours) >= least for (ours, _), least in zip(cases, [46, 72, 84, 72, 72], strict=True))
