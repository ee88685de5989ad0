# The SimCLNMT paper's first phase on WMT14 English-German: Transformer-base as Vaswani et al. (2017) train it.
# Never run at this size. It needs GPUs, and the 4.5 million pairs as wmt14/train.en and wmt14/train.de.
model: {vocabulary: 37000}
languages: {source: en, target: de}
data: {train: wmt14/train, dev: newstest2013, test: newstest2014}
output: runs/wmt14-base
stages: [sft]
search: {candidates: 4, length_penalty: 0.6}
sft:
  steps: 100000
  batch_tokens: 50000
  learning_rate: 7.0e-4
  warmup_steps: 4000
  schedule: inverse_sqrt
  validate_every: 1500
  average_last: 5
