# A small Transformer from nothing, sized for a laptop.
# Run it in a folder with train, tune, dev and test as line-aligned .de and .en files.
model: {vocabulary: 2000, layers: 2, width: 192, heads: 4, feed_forward: 512}
languages: {source: de, target: en}
data: {train: [train, tune], dev: dev, test: test}
output: runs/tatoeba
stages: [sft]
search: {max_length_ratio: 1.5}
sft:
  epochs: 20
  batch_tokens: 4096
  learning_rate: 2.0e-3
  warmup_steps: 300
  schedule: inverse_sqrt
  validate_every: 200
  average_last: 3
