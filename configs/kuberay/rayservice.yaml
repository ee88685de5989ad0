# Serves the result of rayjob.yaml. Never run: see docs/cluster.md.
# The secret `rlmt-api` holds RLMT_API_KEY, without which only loopback is answered.
apiVersion: ray.io/v1
kind: RayService
metadata: {name: rlmt}
spec:
  serveConfigV2: |
    logging_config: {enable_access_log: false}
    applications:
      - name: rlmt
        import_path: rlmt.cli.serve:build
        args:
          models: [{model: "s3://my-bucket/runs/lo-zh"}]
        deployments:
          - {name: lo-zh, ray_actor_options: {num_gpus: 1}}
  rayClusterConfig:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: head
              image: rlmt:0.2.0
              envFrom: [{secretRef: {name: rlmt-s3}}, {secretRef: {name: rlmt-api}}]
              ports: [{name: serve, containerPort: 8000}]
              resources: {limits: {cpu: 8, memory: 32Gi, nvidia.com/gpu: 1}}
