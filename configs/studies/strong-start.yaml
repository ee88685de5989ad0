# t5-small is tuned on news in English to German, which it already translates well. Never run whole: see docs/studies.md.
shared:
  languages: {source: en, target: de}
  data: &data
    train: [newstest2008, newstest2009, newstest2010, newstest2011, newstest2012, newstest2015, newstest2016]
    dev: newstest2013
start:
  model: google-t5/t5-small
arms:
  control:
    stages: [sft]
    sft: {<<: &once {metric: plain_bleu, validate_every: 1000}, epochs: 1, freeze_embeddings: true}
    try: {sft.learning_rate: [1.0e-4, 3.0e-4]}
  risk:
    stages: [simcl]
    simcl: {<<: *once, freeze_embeddings: true}
    try: {simcl.learning_rate: [3.0e-5, 1.0e-4]}
  ppo:
    stages: [ppo]
    ppo: {<<: *once, samples: 4, freeze_embeddings: true}
  # The SimCLNMT paper's setting, at the rate that its warm-up reaches, for 2 of its 15 epochs.
  paper:
    data: &few {<<: *data, limit: 2000}
    stages: [simcl]
    simcl: &paper
      <<: *once
      epochs: 2
      learning_rate: 2.4e-5
      objective: hinge
      length_alpha: 1.5
      xent_weight: 1
      dropout: 0.1
      reward: bleu
      search: {method: diverse_beam, candidates: 32}
      regenerate_every: null
  paper-sampling:
    {data: *few, stages: [simcl], simcl: {<<: *paper, search: {method: sample, candidates: 32}}}
  paper-top-10:
    {data: *few, stages: [simcl], simcl: {<<: *paper, search: {method: sample, top_k: 10, candidates: 32}}}
  paper-ranking-alone:
    {data: *few, stages: [simcl], simcl: {<<: *paper, xent_weight: 0}}
  paper-cross-entropy-alone:
    {data: *few, stages: [sft], sft: {<<: *once, epochs: 2, learning_rate: 2.4e-5, batch_tokens: 2048}}
further_seeds: [1, 2]
tests: [newstest2014, newstest2017]
