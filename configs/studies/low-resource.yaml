# t5-small learns German to English, a direction that it was not trained for. See docs/studies.md.
shared:
  languages: {source: de, target: en}
  data: {train: tune, dev: dev}
start:
  model: google-t5/t5-small
  data: {train: train}
  stages: [sft]
  sft: {<<: &once {metric: plain_bleu, validate_every: 1000}, epochs: 2, relative_rate: 8.0e-3, batch_tokens: 2048}
arms:
  control:
    stages: [sft]
    sft: {<<: *once, epochs: 2, batch_tokens: 1024}
    try: {sft.relative_rate: [2.0e-3]}
  risk:
    stages: [simcl]
    simcl: *once
    try: {simcl.relative_rate: [2.0e-3]}
  hinge:
    stages: [simcl]
    simcl: {<<: *once, objective: hinge, xent_weight: 0.3, search: {method: diverse_beam}, regenerate_every: null}
  ppo:
    stages: [ppo]
    ppo: *once
  control-then-risk:
    after: control
    stages: [simcl]
    simcl: *once
further_seeds: []
tests: [test]
