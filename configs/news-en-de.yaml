# SimCLNMT and then PPO on 2,000 news sentences, sized for a laptop. docs/training.md has the result.
# Run it in a folder that has the WMT test sets as line-aligned .en and .de files.
model: google-t5/t5-small
languages: {source: en, target: de}
data:
  train: [newstest2008, newstest2009, newstest2010, newstest2011, newstest2012]
  limit: 2000
  dev: newstest2013
output: runs/news
stages: [simcl, ppo]
simcl: {search: {candidates: 4}, validate_every: 63}
ppo: {samples: 2, validate_every: 63}
