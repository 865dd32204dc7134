"""Wide tables: the M-step on one core and on two, and drift in one of 200 columns."""

from benchmarks.drift import wide_case
from benchmarks.m_step import time_m_step

N_BATCHES = 500


def report(client, traffic):
    timing = time_m_step()
    print(
        f"\nThe M-step in 784 columns takes {1000 * timing.one_thread:.0f} ms on one core and "
        f"{1000 * timing.two_threads:.0f} ms on two, which is {timing.speedup:.2f} times as fast. "
        f"The bits are {'the same' if timing.has_same_bits else 'DIFFERENT'}."
    )
    rates = wide_case(N_BATCHES)
    print(
        f"Of {N_BATCHES} batches with a shift of 1.4 deviations, {rates.named:.1%} name its column "
        f"and {rates.named_another:.1%} another. Of as many unshifted ones, "
        f"{rates.false_alarms:.1%} raise an alarm."
    )
