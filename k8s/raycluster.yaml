apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: raypipe # KubeRay names the head's service raypipe-head-svc
spec:
  rayVersion: "2.61.0" # as in the Dockerfile
  upgradeStrategy:
    type: Recreate # otherwise the head keeps its old image and settings for as long as it lives
  authOptions:
    mode: token
    secretName: raypipe-auth
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    idleTimeoutSeconds: 120
    resources:
      requests: {cpu: 250m, memory: 512Mi}
      limits: {cpu: 500m, memory: 512Mi}
    securityContext:
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL]}
  headGroupSpec:
    rayStartParams:
      num-cpus: "0" # the driver runs here, so units stay on the workers
    template:
      spec:
        securityContext:
          runAsNonRoot: true
          runAsUser: 1000
          runAsGroup: 1000
          seccompProfile: {type: RuntimeDefault}
        containers:
          - name: ray-head
            image: raypipe
            envFrom:
              - secretRef: {name: raypipe-storage}
            ports:
              - {name: gcs-server, containerPort: 6379}
              - {name: dashboard, containerPort: 8265}
              - {name: metrics, containerPort: 8080}
            resources:
              requests: {cpu: "2", memory: 8Gi}
              limits: {cpu: "2", memory: 8Gi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities: {drop: [ALL]}
  workerGroupSpecs:
    - groupName: workers
      replicas: 0
      minReplicas: 0
      maxReplicas: 16
      rayStartParams:
        object-store-memory: "500000000" # text and tokens never pass through it
      template:
        spec:
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            runAsGroup: 1000
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: ray-worker
              image: raypipe
              envFrom:
                - secretRef: {name: raypipe-storage}
              resources: # 2 GiB for each CPU
                requests: {cpu: "4", memory: 8Gi}
                limits: {cpu: "4", memory: 8Gi}
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
