# Where a RayCluster names Secrets. With this, a Secret from a secretGenerator is named after its content
# here too, so that new values change the RayCluster, and KubeRay replaces its pods.
nameReference:
  - kind: Secret
    fieldSpecs:
      - {kind: RayCluster, path: spec/authOptions/secretName}
      - {kind: RayCluster, path: spec/headGroupSpec/template/spec/containers/envFrom/secretRef/name}
      - {kind: RayCluster, path: spec/workerGroupSpecs/template/spec/containers/envFrom/secretRef/name}
