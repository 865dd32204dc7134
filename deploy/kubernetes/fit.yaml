# The first model. A pod that replaces a lost one resumes from the checkpoint.
# Keep the finished Job: applying it anew would put the first model back over the updated one.
apiVersion: batch/v1
kind: Job
metadata:
  name: daskem-fit
spec:
  backoffLimit: 6
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions:
          - {type: DisruptionTarget, status: "True"}
      - action: FailJob  # bad usage or data
        onExitCodes: {operator: In, values: [2, 3]}
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: fit
          image: daskem
          command: [daskem, fit, $(ROOT)/rows]
          args:
            - --components=$(COMPONENTS)
            - --exclude=$(KEYS)
            - --checkpoint=$(ROOT)/fit.ckpt
            - --out=$(ROOT)/model.npz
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
