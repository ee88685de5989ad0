# The SimCLNMT paper's second phase, from the model of simclnmt-wmt14-pretrain.yaml. Never run at this size.
# For the paper's other candidates: simcl.search.method=sample, with or without simcl.search.top_k=10.
model: runs/wmt14-base
languages: {source: en, target: de}
data: {train: wmt14/train, limit: 2000, dev: newstest2013, test: newstest2014}
output: runs/wmt14-simcl
stages: [simcl]
simcl:
  epochs: 15
  batch_sources: 64
  objective: hinge
  regenerate_every: null
  search: {method: diverse_beam, candidates: 32}
  reward: {bleu: 1, guards: false}
  length_alpha: 1.5
  xent_weight: 1
  dropout: 0.1
  freeze_layers: 2
  # The run ends early in the warm-up, as the paper's does, so the rate peaks at about 2.4e-5.
  learning_rate: 2.0e-4
  warmup_steps: 4000
  validate_every: 32
