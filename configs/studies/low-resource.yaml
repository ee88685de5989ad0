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
    try: {sft.relative_rate: [2.0e-3, 6.0e-3]}
  # As many passes over the data as control-then-risk has.
  control-3-epochs:
    stages: [sft]
    sft: {<<: *once, epochs: 3, batch_tokens: 1024, relative_rate: 1.0e-3}
  risk:
    stages: [simcl]
    simcl: *once
    try: {simcl.relative_rate: [2.0e-3]}
  ppo:
    stages: [ppo]
    ppo: *once
  control-then-risk:
    after: control
    stages: [simcl]
    simcl: *once
  control-then-risk-then-ppo:
    after: control-then-risk
    stages: [ppo]
    ppo: *once
  control-then-risk-then-light-ppo:
    after: control-then-risk
    stages: [ppo]
    ppo: {<<: *once, pretrain_weight: 0.1}
  # No people ranked these sentences, so chrF does, and the reward model learns from that.
  learned-reward:
    stages: [preferences, reward_model, ppo]
    preferences: &by-chrf {sources: 1500, ranked_by: metric, search: {method: sample, top_k: 10, candidates: 4}}
    reward_model: {layers: 4, frozen_layers: 2, epochs: 1, learning_rate: 1.0e-4, validate_every: 1000}
    ppo: {<<: *once, samples: 4, reward: reward_model}
  cpo:
    stages: [preferences, dpo]
    preferences: *by-chrf
    dpo: *once
    try: {dpo.relative_rate: [1.0e-4, 1.0e-3]}

  # SimCLNMT's ranking loss. First the paper's setting, at the rate that its warm-up reaches, for 1 of its 15 epochs.
  paper:
    data: {limit: 2000}
    stages: [simcl]
    simcl:
      <<: &ranking {<<: *once, objective: hinge, regenerate_every: null}
      learning_rate: 2.4e-5
      length_alpha: 1.5
      xent_weight: 1
      dropout: 0.1
      reward: bleu
      search: {method: diverse_beam, candidates: 32}
  hinge:
    stages: [simcl]
    simcl: &hinge {<<: *ranking, xent_weight: 0.3, search: {method: diverse_beam}}
  hinge-sampling: {stages: [simcl], simcl: {<<: *hinge, search: {method: sample}}}
  hinge-top-10: {stages: [simcl], simcl: {<<: *hinge, search: {method: sample, top_k: 10}}}
  hinge-alone: {stages: [simcl], simcl: {<<: *hinge, xent_weight: 0}}
  hinge-4: {stages: [simcl], simcl: {<<: *hinge, search: {method: diverse_beam, candidates: 4}}}
  hinge-16: {stages: [simcl], simcl: {<<: *hinge, search: {method: diverse_beam, candidates: 16}}}
further_seeds: [1, 2]
tests: [test]
