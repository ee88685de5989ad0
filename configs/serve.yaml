# serve run configs/serve.yaml      on this machine, until Ctrl-C
# serve deploy configs/serve.yaml   on a running Ray cluster; again after an edit, to update without downtime
http_options:
  host: 127.0.0.1 # Any other address answers only with RLMT_API_KEY set where Ray was started.
  port: 8000
logging_config:
  enable_access_log: false
applications:
  - name: rlmt
    import_path: rlmt.cli.serve:build
    args:
      models:
        # A run folder needs no languages. On a cluster, give absolute paths that every node can read.
        - {model: google-t5/t5-small, source: en, target: de}
        - {model: google-t5/t5-small, source: en, target: fr, beam: 1}
    # Optional: Serve's own settings for a model's deployment, which is named after its languages.
    deployments:
      - name: en-de
        autoscaling_config: {min_replicas: 1, max_replicas: 2, target_ongoing_requests: 32}
