# A nightly build on a standing Ray cluster. docs/kubernetes.md lists what to create first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - raycluster.yaml
  - cronjob.yaml

configurations:
  - references.yaml

configMapGenerator:
  - name: raypipe-job
    files: [job.yaml]

images:
  - name: raypipe
    newName: registry.example.com/raypipe # built from the Dockerfile
    newTag: 0.1.0 # a new tag for each build, or the pods are not replaced
