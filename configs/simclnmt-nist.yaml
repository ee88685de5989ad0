# The SimCLNMT paper's second phase, from the model of simclnmt-nist-pretrain.yaml. Never run.
# For the paper's other candidates: simcl.search.method=sample, with or without simcl.search.top_k=10.
model: runs/nist-base
languages: {source: en, target: zh}
data:
  train: nist/train
  limit: 1000
  dev: nist/nist02
  test: [nist/nist03, nist/nist04, nist/nist05, nist/nist06]
output: runs/nist-simcl
stages: [simcl]
simcl:
  epochs: 15
  batch_sources: 64
  objective: hinge
  regenerate_every: null
  search: {method: diverse_beam, candidates: 32}
  reward: {bleu: 1, guards: false}
  length_alpha: 0
  xent_weight: 0.1
  dropout: 0.1
  freeze_layers: 2
  # The run ends early in the warm-up, as the paper's does, so the rate peaks at about 1.2e-5.
  learning_rate: 2.0e-4
  warmup_steps: 4000
  validate_every: 16
