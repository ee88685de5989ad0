# What `rlmt demo` runs; it adds `data` and `output`.
# The rates are far above the defaults, because the sample is small and its style is new to the model.
model: google-t5/t5-small
languages: {source: en, target: de}
stages: [simcl, ppo]
simcl:
  epochs: 3
  batch_sources: 16
  learning_rate: 1.0e-3
  search: {method: sample, top_k: 10, candidates: 4}
  regenerate_every: 20
  validate_every: 20
ppo:
  learning_rate: 1.0e-4
  pretrain_weight: 1
  validate_every: 5
