# The SimCLNMT paper's setting, candidate methods, ablation and candidate counts, on t5-small. Never run.
shared:
  languages: {source: en, target: de}
  data:
    train: [newstest2008, newstest2009, newstest2010, newstest2011, newstest2012, newstest2015, newstest2016]
    dev: newstest2013
start:
  model: google-t5/t5-small
arms:
  # The SimCLNMT paper's setting, at the rate that its warm-up reaches, for 2 of its 15 epochs.
  paper:
    data: &few {limit: 2000}
    stages: [simcl]
    simcl: &paper
      <<: &once {metric: plain_bleu, validate_every: 1000}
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
  paper-8:
    {data: *few, stages: [simcl], simcl: {<<: *paper, search: {method: diverse_beam, candidates: 8}}}
  paper-16:
    {data: *few, stages: [simcl], simcl: {<<: *paper, search: {method: diverse_beam, candidates: 16}}}
  control:
    {data: *few, stages: [sft], sft: {<<: *once, epochs: 2, learning_rate: 2.4e-5, batch_tokens: 2048}}
further_seeds: []
tests: [newstest2014, newstest2017]
