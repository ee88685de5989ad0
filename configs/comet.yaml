# PPO against reference-free COMET, which needs only source text for training. Set COMET up first: `make comet`.
# It selects too, unless faults or drift rise too far.
# CometKiwi is gated: accept its licence on the Hugging Face Hub, and log in with `hf auth login`.
model: google-t5/t5-small
languages: {source: en, target: de}
data:
  train: [sources.en]
  dev: wmt13
  test: wmt14/full
output: runs/comet
stages: [ppo]

ppo:
  reward: comet:Unbabel/wmt22-cometkiwi-da
