"""Each row's score and its likeliest components, which is all that most predictions need."""

from dataclasses import dataclass

import numpy as np

from daskem.kernels.arrays import Array, namespace


@dataclass(frozen=True)
class TopK:
    scores: Array  # T·ln Σ_k exp(joint_k / T), (n,)
    labels: Array  # (n, m), the likeliest first, and of a tie the lowest
    joints: Array  # theirs, (n, m)


def softmax(joint: Array, temperature: float) -> tuple[Array, Array]:
    """Return each row's score, (n,), and its shares, (n, K)."""
    xp, top = namespace(joint), joint.max(axis=1)
    if temperature == 0:
        return top, 1.0 * (joint.argmax(axis=1)[:, None] == xp.arange(joint.shape[1]))
    with np.errstate(invalid="ignore", over="ignore"):
        shares = xp.exp((joint - top[:, None]) / temperature)
    mass = shares.sum(axis=1)
    return top + temperature * xp.log(mass), shares / mass[:, None]


def plain_top_k(logs: Array, offsets: Array, m: int, temperature: float) -> TopK:
    """The reference for the CPU's kernel, which runs on any device."""
    xp = namespace(logs)
    joint = logs + xp.asarray(offsets)
    labels = joint.argmax(axis=1)[:, None] if m == 1 else xp.argsort(-joint, kind="stable")[:, :m]
    return TopK(softmax(joint, temperature)[0], labels, xp.take_along_axis(joint, labels, 1))
