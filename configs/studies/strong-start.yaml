# t5-small is tuned on news in English to German, which it already translates well. See docs/studies.md.
shared:
  languages: {source: en, target: de}
  data:
    train: [newstest2008, newstest2009, newstest2010, newstest2011, newstest2012, newstest2015, newstest2016]
    dev: newstest2013
dev_every: 3
start:
  model: google-t5/t5-small
arms:
  control:
    stages: [sft]
    sft: {<<: &once {metric: plain_bleu, validate_every: 1000}, epochs: 1}
  risk:
    data: {limit: 2000}
    stages: [simcl]
    simcl: *once
  control-then-risk:
    after: control
    data: {limit: 3000}
    stages: [simcl]
    simcl: *once
further_seeds: []
tests: [newstest2014, newstest2017]
