# A reward model learned from professional translators' MQM scores of WMT 2020 English-German, and PPO against it.
# Sized for one CPU core. docs/reward-model.md gives the commands that make the mqm/ folder, and the results.
model: google-t5/t5-small
languages: {source: en, target: de}
data:
  train: [newstest2012]
  max_tokens: 48
  dev_size: 100
  test: mqm/test
output: runs/mqm
stages: [preferences, reward_model, ppo]
search: {} # As the base model decodes, so that only the weights differ.

preferences: {files: [mqm/train.jsonl], sources: 0}

reward_model:
  layers: 10
  frozen_layers: 8
  rankings: 4
  steps: 160
  learning_rate: 1.0e-4
  dev_share: 0.05
  validate_every: 160
  checkpoint_minutes: 3

ppo:
  add_feedback: false
  replay: 0
  kl_weight: 0.01
  samples: 4
  pretrain_weight: 0.1
  metric: chrf
  batch_sources: 24
  steps: 16
  learning_rate: 5.0e-5
  validate_every: 16
  checkpoint_minutes: 1
