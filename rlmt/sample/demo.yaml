# What `rlmt demo` runs; it adds `data` and `output`.
# simcl's rate and its weight on the references are well above the defaults: the sample is small, and its style is new.
model: google-t5/t5-small
languages: {source: en, target: de}
stages: [simcl, ppo]
simcl:
  epochs: 3
  batch_sources: 16
  learning_rate: 1.0e-3
  search: {method: sample, top_k: 10, candidates: 4}
  xent_weight: 1
  regenerate_every: 20
  validate_every: 20
ppo:
  samples: 4
  validate_every: 5
