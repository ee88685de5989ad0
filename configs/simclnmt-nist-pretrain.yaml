# The SimCLNMT paper's first phase on NIST English-Chinese. Never run: the LDC corpora need a licence.
# The paper has a vocabulary of 32,000 for each language; here both share one.
model: {vocabulary: 64000}
languages: {source: en, target: zh}
data:
  train: nist/train
  limit: 1600000
  dev: nist/nist02
  test: [nist/nist03, nist/nist04, nist/nist05, nist/nist06]
output: runs/nist-base
stages: [sft]
search: {candidates: 4, length_penalty: 0.6}
sft:
  steps: 60000
  batch_tokens: 32000
  learning_rate: 5.0e-4
  warmup_steps: 4000
  schedule: inverse_sqrt
