# A run on two GPU workers, with corpora and results in S3. Never run: see docs/support.md.
# The secret `rlmt-s3` holds AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_REGION.
apiVersion: v1
kind: ConfigMap
metadata: {name: rlmt-config}
data:
  run.yaml: |
    model: facebook/nllb-200-distilled-600M
    languages: {source: lo, target: zh}
    data: {train: s3://my-bucket/corpora/memory.tmx}
    output: s3://my-bucket/runs/lo-zh
    stages: [sft, simcl]
---
apiVersion: ray.io/v1
kind: RayJob
metadata: {name: rlmt-train}
spec:
  entrypoint: rlmt train /config/run.yaml
  # Each new attempt resumes from the last checkpoint.
  backoffLimit: 3
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          containers:
            - name: head
              image: rlmt:0.2.0
              envFrom: [{secretRef: {name: rlmt-s3}}]
              resources: {limits: {cpu: 4, memory: 16Gi}}
              volumeMounts: [{name: config, mountPath: /config}]
          volumes: [{name: config, configMap: {name: rlmt-config}}]
    workerGroupSpecs:
      - groupName: gpu
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: rlmt:0.2.0
                envFrom: [{secretRef: {name: rlmt-s3}}]
                resources: {limits: {cpu: 8, memory: 64Gi, nvidia.com/gpu: 2}}
