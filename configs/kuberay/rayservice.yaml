# Serves the result of rayjob.yaml. Never run: see docs/support.md.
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
              # Listing any port drops KubeRay's defaults, and its controller needs the dashboard.
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: metrics, containerPort: 8080}
                - {name: serve, containerPort: 8000}
              resources: {limits: {cpu: 8, memory: 32Gi, nvidia.com/gpu: 1}}
