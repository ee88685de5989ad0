# t5-small learns German to English, a direction that it was not trained for. See docs/studies.md.
shared:
  languages: {source: de, target: en}
  data: {train: tune, dev: dev}
start:
  model: google-t5/t5-small
  data: {train: train, dev: dev}
  stages: [sft]
  sft: {<<: &once {metric: plain_bleu, validate_every: 1000}, epochs: 3, learning_rate: 1.0e-3, batch_tokens: 2048}
arms:
  control:
    stages: [sft]
    sft: {<<: *once, epochs: 2, batch_tokens: 1024}
    try: {sft.learning_rate: [2.5e-4, 5.0e-4, 1.0e-3]}
  risk:
    stages: [simcl]
    simcl: *once
    try: {simcl.learning_rate: [1.0e-4, 3.0e-4]}
  risk-4:
    stages: [simcl]
    simcl: {<<: *once, learning_rate: 3.0e-4, search: {candidates: 4}}
  risk-16:
    stages: [simcl]
    simcl: {<<: *once, learning_rate: 3.0e-4, search: {candidates: 16}}
  hinge:
    stages: [simcl]
    simcl:
      <<: *once
      learning_rate: 3.0e-4
      objective: hinge
      xent_weight: 0.3
      search: {method: diverse_beam}
      regenerate_every: null
  ppo:
    stages: [ppo]
    ppo: {<<: *once, learning_rate: 3.0e-4}
  # No people ranked these sentences, so chrF does, and the reward model learns from that.
  learned-reward:
    stages: [preferences, reward_model, ppo]
    preferences: {sources: 2000, ranked_by: metric, search: {method: sample, top_k: 10, candidates: 4}}
    reward_model: {layers: 4, frozen_layers: 2, epochs: 1, learning_rate: 1.0e-4, validate_every: 1000}
    ppo: {<<: *once, learning_rate: 3.0e-4, samples: 4, reward: reward_model}
further_seeds: [1, 2]
tests: [test]
