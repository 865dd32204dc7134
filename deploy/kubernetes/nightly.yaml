# Yesterday's rows: stop if they have drifted, score them, and fold them in. Safe to run twice.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: daskem-nightly
spec:
  schedule: "0 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 3
      activeDeadlineSeconds: 21600
      podFailurePolicy:
        rules:
          - action: FailJob  # bad usage or drift
            onExitCodes: {operator: In, values: [2, 5]}
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: nightly
              image: daskem
              command: [sh, -euc]
              args:
                - |
                  day=${DAY:-$(date -u -d yesterday +%F)}
                  model=$ROOT/model.npz rows=$ROOT/rows/day=$day
                  reference=$ROOT/reference.npz before=$ROOT/before-$day.npz
                  copy_once() {
                      python -c 'import sys, fsspec, daskem
                  store, path = fsspec.url_to_fs(sys.argv[2])
                  if not store.exists(path):
                      daskem.load(sys.argv[1]).save(sys.argv[2])' "$@"
                  }
                  # The model follows slow drift, so a copy of the first one is checked too.
                  copy_once "$model" "$reference"
                  daskem score "$model" "$rows" --fail-on-drift
                  daskem score "$reference" "$rows" --fail-on-drift
                  # A model that has learnt from the rows hides their anomalies, also in a rerun.
                  copy_once "$model" "$before"
                  daskem predict "$before" "$rows" --keys "$KEYS" --anomaly-rate 0.001 \
                      --out "$ROOT/scores/" --partition-by day
                  daskem update "$model" "$rows" --batch-id "$day"
              env:
                - {name: DASK_SCHEDULER_ADDRESS, value: "tcp://daskem-scheduler:8786"}
                - {name: DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT, value: 120s}  # it may be starting
              envFrom:
                - configMapRef: {name: daskem}
                - secretRef: {name: daskem-storage}
              resources:
                requests: {cpu: "1", memory: 4Gi}
                limits: {cpu: "2", memory: 4Gi}
              volumeMounts:
                - {name: tmp, mountPath: /tmp}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            runAsGroup: 10001
            seccompProfile: {type: RuntimeDefault}
          volumes:
            - {name: tmp, emptyDir: {}}
