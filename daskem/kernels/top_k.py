"""Each row's score and its likeliest components, which is all that most predictions need."""

from dataclasses import dataclass

import numpy as np

from daskem.kernels.arrays import Array, namespace


@dataclass(frozen=True)
class TopK:
    """The scores of n rows, and the m likeliest components of each."""

    scores: Array  # T·ln Σ_k exp(joint_k / T), (n,)
    labels: Array  # (n, m), the likeliest first, and of a tie the lowest
    joints: Array  # (n, m), the joint log-densities of those components


def softmax(joint: Array, temperature: float) -> tuple[Array, Array]:
    """Return the scores, (n,), and the responsibilities, (n, K), of joint log-densities, (n, K).

    At temperature 0, the first of a row's likeliest components takes all of it.
    """
    xp = namespace(joint)
    top = joint.max(axis=1)
    if temperature == 0:
        is_first = joint.argmax(axis=1)[:, None] == xp.arange(joint.shape[1])
        return top, is_first.astype(np.float64)
    with np.errstate(invalid="ignore", over="ignore"):
        shares = (joint - top[:, None]) / temperature
        xp.exp(shares, out=shares)
    mass = shares.sum(axis=1)
    shares /= mass[:, None]
    return top + temperature * xp.log(mass), shares


def plain_top_k(logs: Array, offsets: Array, m: int, temperature: float) -> TopK:
    """Return each row's score and best m components under `logs`, (n, K), plus `offsets`, (K,).

    This uses only array operations, so it runs on any device.
    """
    xp = namespace(logs)
    joint = logs + xp.asarray(offsets)
    labels = joint.argmax(axis=1)[:, None] if m == 1 else xp.argsort(-joint, kind="stable")[:, :m]
    joints = joint[xp.arange(len(joint))[:, None], labels]
    top = joint.max(axis=1) if m > 1 else joints[:, 0]  # a NaN is the maximum, but is sorted last
    if temperature == 0:
        return TopK(top, labels, joints)
    with np.errstate(invalid="ignore", over="ignore"):
        mass = xp.exp((joint - top[:, None]) / temperature).sum(axis=1)
    return TopK(xp.where(top == -np.inf, top, top + temperature * xp.log(mass)), labels, joints)
