"""Segment simulated customers on three nights, with the command line.

The segments keep their numbers from night to night, and unusual customers are flagged. On the third
night the data drifts, so the job leaves the model unchanged. See docs/guides/nightly.md.
"""

import json
import subprocess
import sys
import tempfile

import numpy as np
import pandas as pd

scratch, rng, n = tempfile.TemporaryDirectory(), np.random.default_rng(0), 20_000
MIXED = "--family gaussian:age --family poisson:visits --family categorical:plan --unseen missing"


def daskem(command):
    words = [sys.executable, "-m", "daskem", *command.split(), "--json", "--quiet"]
    report = json.loads(subprocess.run(words, cwd=scratch.name, stdout=subprocess.PIPE).stdout)
    return report if report["exit_code"] in (0, 5) else sys.exit(report["error"])


last = 0  # the night of the latest model
for night, shares in enumerate([[0.5, 0.3, 0.2], [0.49, 0.3, 0.21], [0.2, 0.3, 0.5]]):
    kind = rng.choice(3, n, p=shares)
    table = pd.DataFrame({"id": range(n), "night": night, "age": rng.normal(24 + 17 * kind, 4)})
    is_bot = (table.id < 5) & (night > 0)
    table["visits"] = rng.poisson(np.array([9, 2, 5])[kind] + 60 * is_bot)
    table["plan"] = np.array(["free", "basic", "gold"])[(kind + (rng.random(n) < 0.2)) % 3]
    table.age = table.age.mask(rng.random(n) < 0.1)
    table.to_parquet(f"{scratch.name}/customers", partition_cols=["night"])
    data = f"customers --filter night={night}"
    if not night:
        daskem(f"fit {data} -k 3 {MIXED} --seed 0 --out 0.npz")
        continue
    # Yesterday's model follows slow drift, so the first one serves as a fixed reference.
    checks = (daskem(f"score {past}.npz {data} --fail-on-drift") for past in {last, 0})
    if any(check["exit_code"] == 5 for check in checks):
        print(f"Night {night}: the data has drifted, so the model stays as it is")
        continue
    # A model that had been fitted to the bots would find them less unusual.
    flags = "--keys id --anomaly-rate 0.0005 --partition-by night"
    daskem(f"predict {last}.npz {data} {flags} --out scores/")
    fit = daskem(f"fit {data} --init {last}.npz --checkpoint {night}.ckpt --out {night}.npz")
    last = night
    flagged = pd.read_parquet(f"{scratch.name}/scores/night={night}").query("anomaly").id.tolist()
    print(f"Night {night}: ages {[round(means[0]) for means in fit['means']]}, flagged {flagged}")
