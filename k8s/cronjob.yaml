apiVersion: batch/v1
kind: CronJob
metadata:
  name: raypipe
spec:
  schedule: "0 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid # saves work; runs that overlap all the same are safe
  startingDeadlineSeconds: 3600
  jobTemplate:
    spec:
      backoffLimit: 3 # a retry reattaches to the Ray job, or resumes from its finished units
      activeDeadlineSeconds: 79200
      ttlSecondsAfterFinished: 604800
      podFailurePolicy:
        rules:
          - action: FailJob # the config is wrong, and no retry cures that
            onExitCodes: {containerName: submit, operator: In, values: [2]}
          - action: Ignore # an eviction does not count as a failure
            onPodConditions: [{type: DisruptionTarget, status: "True"}]
      template:
        spec:
          restartPolicy: Never
          terminationGracePeriodSeconds: 60 # time to stop the Ray job
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            runAsGroup: 1000
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: submit
              image: raypipe
              command: [raypipe, submit]
              args: [--config, /etc/raypipe/job.yaml, --address, "http://raypipe-head-svc:8265"]
              env: # it needs no credentials for storage
                - name: RAY_AUTH_MODE
                  value: token
                - name: RAY_AUTH_TOKEN
                  valueFrom:
                    secretKeyRef: {name: raypipe-auth, key: auth_token}
              volumeMounts:
                - {name: job, mountPath: /etc/raypipe, readOnly: true}
              resources:
                requests: {cpu: 100m, memory: 512Mi}
                limits: {cpu: "1", memory: 512Mi}
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
          volumes:
            - name: job
              configMap: {name: raypipe-job}
