apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: daskem
resources: [namespace.yaml, cluster.yaml, fit.yaml, nightly.yaml]

# Set the image that you built, and where your data lies.
images:
  - name: daskem
    newName: registry.example.com/daskem
    newTag: 0.1.0
configMapGenerator:
  - name: daskem
    options: {disableNameSuffixHash: true}
    literals:
      - ROOT=s3://bucket/daskem
      - COMPONENTS=8
      - KEYS=id
