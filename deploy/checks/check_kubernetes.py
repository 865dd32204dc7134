"""A real API server and the Dask operator take the manifests. Their commands run as processes."""

import json
import os
import re
import secrets
import subprocess
from base64 import b64decode
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from urllib.request import urlopen

import pandas as pd
import s3fs
import yaml
from common import (
    DEPLOY,
    HERE,
    RELEASED,
    TOOLS,
    logs_on_failure,
    read,
    run,
    start,
    until,
    write_day,
)

import daskem

Object = dict[str, Any]

BIN, OPERATOR = TOOLS / "kubernetes/bin", TOOLS / "operator"
STORAGE = {
    "AWS_ACCESS_KEY_ID": "check",
    "AWS_SECRET_ACCESS_KEY": "check",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9000",
    "AWS_EC2_METADATA_DISABLED": "true",
}
STRICT = ("--validate=strict", "--warnings-as-errors")


def kubectl(*words: object, **options: Any) -> str:
    return run(BIN / "kubectl", *words, **options)


def get(*words: str) -> Object:
    return json.loads(kubectl("get", *words, "-o=json"))


def dry_run(manifest: Object, code: int = 0) -> str:
    return kubectl(
        "create", "--dry-run=server", *STRICT, "-f-", input=json.dumps(manifest), code=code
    )


def listening(port: int) -> str:
    return run("ss", "-Hltn", f"sport = :{port}")


def start_kubernetes() -> None:
    token, server = secrets.token_hex(), "https://127.0.0.1:6443"
    Path("tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    run("openssl", "genrsa", "-out", "accounts.key", "2048")
    start("etcd", BIN / "etcd", "--data-dir=etcd")
    start(
        "apiserver",
        BIN / "kube-apiserver",
        *("--etcd-servers=http://127.0.0.1:2379", "--cert-dir=certs"),
        *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"),
        *("--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24"),
        *("--token-auth-file=tokens.csv", f"--service-account-issuer={server}"),
        "--service-account-key-file=accounts.key",
        "--service-account-signing-key-file=accounts.key",
    )
    until("the API server", lambda: listening(6443))
    authority = f"--certificate-authority={HERE}/certs/apiserver.crt"
    kubectl("config", "set-cluster", "local", f"--server={server}", authority, "--embed-certs")
    kubectl("config", "set-credentials", "admin", f"--token={token}")
    kubectl(
        "config", "set-context", "local", "--cluster=local", "--user=admin", "--namespace=daskem"
    )
    kubectl("config", "use-context", "local")
    ready = [BIN / "kubectl", "get", "--raw=/readyz"]
    until("readiness", lambda: subprocess.run(ready, capture_output=True).returncode == 0)
    (definitions,) = OPERATOR.glob("lib/*/site-packages/dask_kubernetes/**/crds")
    kubectl("create", "-f", definitions)
    kubectl("wait", "--for=condition=Established", "crd", "--all")
    (package,) = OPERATOR.glob("lib/*/site-packages/dask_kubernetes-*.dist-info")
    print(run(BIN / "kube-apiserver", "--version"), "and", package.stem)


def apply_manifests() -> None:
    kubectl("apply", *STRICT, "-k", DEPLOY / "kubernetes")
    literals = (f"--from-literal={name}={value}" for name, value in STORAGE.items())
    kubectl("create", "secret", "generic", "daskem-storage", *literals)
    kubectl("create", "serviceaccount", "default")  # as a controller would
    print("strict validation: accepted")
    for manifest in yaml.safe_load_all(kubectl("kustomize", DEPLOY / "kubernetes")):
        if '"limits"' in (text := json.dumps(manifest)):
            misspelt = json.loads(text.replace('"limits"', '"limts"'))
            assert re.search("unknown field .*limts", dry_run(misspelt, code=1))
            print(f"a misspelt field in the {manifest['kind']}: refused")


def pod_templates() -> dict[str, Object]:
    """Return those of the jobs, and those that the operator makes of the DaskCluster."""
    module = "dask_kubernetes.operator.controller"
    operator = start("operator", OPERATOR / "bin/kopf", "run", "-m", module, "-A", "--standalone")
    until("the operator's deployments", lambda: len(get("deployments")["items"]) == 3, 90)
    operator.kill()
    owners = [
        *get("deployments,jobs")["items"],
        get("cronjob/daskem-nightly")["spec"]["jobTemplate"],
    ]
    templates = [owner["spec"]["template"] for owner in owners]
    return {each["spec"]["containers"][0]["name"]: each for each in templates}


def check_pods(templates: dict[str, Object]) -> None:
    assert {*templates} == {"scheduler", "worker", "fit", "nightly"}
    for name, template in templates.items():
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}}
        spec = template["spec"]
        dry_run(pod | {"spec": spec})
        as_root = spec | {"securityContext": spec["securityContext"] | {"runAsUser": 0}}
        assert 'PodSecurity "restricted' in dry_run(pod | {"spec": as_root}, code=1)
        assert {*spec["containers"][0]["resources"]["limits"]} == {"cpu", "memory"}
        assert spec["containers"][0]["image"].startswith("registry.example.com/")
    (service,) = get("services")["items"]
    assert service["spec"]["type"] == "ClusterIP"
    policy = get("networkpolicy/operator-to-scheduler")["spec"]["podSelector"]["matchLabels"]
    for selector in (service["spec"]["selector"], policy):
        labels = {name: each["metadata"].get("labels", {}) for name, each in templates.items()}
        assert [name for name in labels if selector.items() <= labels[name].items()] == [
            "scheduler"
        ]
    print('Pod Security "restricted": all four pods admitted, and refused as root')


def launch(template: Object, **extra: str) -> subprocess.Popen[bytes]:
    """Run a pod's command with its variables, and with the installed packages read-only."""
    (container,) = template["spec"]["containers"]
    env = {"PATH": os.environ["PATH"], "HOME": str(HERE), "NUMBA_CACHE_DIR": f"{HERE}/numba"}
    for source in container.get("envFrom", ()):
        if "secretRef" in source:
            stored = get("secret", source["secretRef"]["name"])["data"]
            env |= {name: b64decode(value).decode() for name, value in stored.items()}
        else:
            env |= get("configmap", source["configMapRef"]["name"])["data"]
    env |= {each["name"]: each["value"] for each in container.get("env", ())} | extra
    words = [*container["command"], *container.get("args", ())]
    words = [re.sub(r"\$\((\w+)\)", lambda found: env[found[1]], word) for word in words]
    return start(container["name"], *words, env=env)


def read_dataset(store: s3fs.S3FileSystem, url: str) -> pd.DataFrame:
    return pd.read_parquet(url.removeprefix("s3://"), filesystem=store)


def assert_scored(store: s3fs.S3FileSystem, root: str, day: str) -> None:
    """Compare a day's partition of the scores with what the model said before that day."""
    rows = read_dataset(store, f"{root}/rows/day={day}")
    scores = read_dataset(store, f"{root}/scores/day={day}")
    assert scores.id.equals(rows.id)
    model = daskem.load(f"{root}/before-{day}.npz")
    assert day not in getattr(model, "batch_ids_", ())
    assert (scores.label == model.predict(rows[["x", "y"]])).all()


def start_store() -> s3fs.S3FileSystem:
    names = "localhost daskem-scheduler daskem-scheduler.daskem.svc.cluster.local"
    Path("hosts").write_text(f"127.0.0.1 {names}\n")
    run("mount", "--bind", "hosts", "/etc/hosts")
    run("mount", "--bind", "-o", "ro", TOOLS / "daskem", TOOLS / "daskem")
    start("s3", OPERATOR / "bin/moto_server", "--host=127.0.0.1", "--port=9000")
    until("the object store", lambda: listening(9000))
    os.environ |= STORAGE
    store = s3fs.S3FileSystem(use_listings_cache=False)
    store.mkdir("bucket")
    return store


def run_commands(templates: dict[str, Object], store: s3fs.S3FileSystem) -> None:
    root = "s3://bucket/daskem"
    write_day(root, "2026-03-01", storage_options={"anon": False})

    fit = launch(templates["fit"])  # first, as nothing orders the pods
    launch(templates["scheduler"])
    launch(templates["worker"])
    assert fit.wait(300) == 0
    assert "Receive client connection" in read("scheduler.log")
    probe = templates["scheduler"]["spec"]["containers"][0]["readinessProbe"]["httpGet"]
    assert urlopen(f"http://127.0.0.1:8787{probe['path']}").status == 200
    print("the scheduler, a worker and the Job: a model fitted from S3, and saved there")

    yesterday = (datetime.now(UTC) - timedelta(days=1)).date().isoformat()
    write_day(root, yesterday, storage_options={"anon": False})
    assert launch(templates["nightly"]).wait(300) == 0
    assert list(daskem.load(f"{root}/model.npz").batch_ids_) == [yesterday]
    assert_scored(store, root, yesterday)

    write_day(root, "2026-03-03", storage_options={"anon": False})
    assert launch(templates["nightly"], DAY="2026-03-03").wait(300) == 0
    others = [f"{root}/model.npz", *store.find(f"{root}/scores/day={yesterday}")]
    before, scores = store.cat(others), read_dataset(store, f"{root}/scores")
    assert launch(templates["nightly"], DAY="2026-03-03").wait(300) == 0
    assert store.cat(others) == before
    assert read_dataset(store, f"{root}/scores").equals(scores)
    assert len(scores) == 2 * 20_000

    write_day(root, "2026-03-02", drifted=True, storage_options={"anon": False})
    before = store.cat(store.find(root))
    assert launch(templates["nightly"], DAY="2026-03-02").wait(300) == 5
    assert store.cat(store.find(root)) == before
    print("the CronJob: a normal day is applied; a repeated and a drifted one change nothing")


def run_on_released_files(templates: dict[str, Object], store: s3fs.S3FileSystem) -> None:
    """Run a night on a model of format 2, and on the model that its checkpoint resumes to."""
    for name in ("model.npz", "fit.ckpt"):
        root = f"s3://bucket/from-{name}"
        store.put(f"{RELEASED}/rows", f"{root}/rows", recursive=True)
        store.put(f"{RELEASED}/{name}", f"{root}/{name}")
        if name == "fit.ckpt":
            assert launch(templates["fit"], ROOT=root, COMPONENTS="3").wait(300) == 0
            assert "resuming after pass 2" in read("fit.log")
        write_day(root, "2026-03-02", storage_options={"anon": False})
        assert launch(templates["nightly"], ROOT=root, DAY="2026-03-02").wait(300) == 0
        assert_scored(store, root, "2026-03-02")
        print(f"{name} of format 2: went through the night")


if __name__ == "__main__":
    with logs_on_failure():
        start_kubernetes()
        apply_manifests()
        pods = pod_templates()
        check_pods(pods)
        bucket = start_store()
        run_commands(pods, bucket)
        run_on_released_files(pods, bucket)
